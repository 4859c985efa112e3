"""Metrics, intervals, calibration and comparisons: arrays in, numbers out."""
