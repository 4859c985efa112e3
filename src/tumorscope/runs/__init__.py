"""The run directory: how a run is planned, written and reopened."""
