"""HTML reports, figures, overlays, and DICOM and NIfTI output."""
