"""Scoring a model file on labeled slices and studies."""
