"""Errors, atomic files, concurrency and progress."""
