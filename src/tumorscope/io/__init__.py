"""One reader per file format, and the discovery of series and studies."""
