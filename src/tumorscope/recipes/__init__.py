"""The recipe schema, and the presets and papers as TOML."""
