"""Preprocessing and resampling, shared by training and prediction."""
