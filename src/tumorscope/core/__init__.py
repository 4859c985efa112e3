"""The data model: studies, series, geometry, label maps and class labels."""
