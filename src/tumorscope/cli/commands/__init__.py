"""The commands. Each imports its API function when it runs, so that `--help` stays fast."""
