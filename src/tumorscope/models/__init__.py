"""The network registry, encoders, heads and losses."""
