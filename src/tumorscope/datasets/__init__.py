"""Manifests and directories as datasets: the cache, sources, groups, splits and the audit."""
