"""The model file, slice and study findings, lesion measures and the input check."""
