"""The local viewer and HTTP API."""
