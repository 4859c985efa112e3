"""Lesion measurement, registration and follow-up: label maps in, numbers out."""
