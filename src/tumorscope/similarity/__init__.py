"""Image fingerprints, hashes and duplicate detection."""
