"""Measure a run and its exchanges."""
