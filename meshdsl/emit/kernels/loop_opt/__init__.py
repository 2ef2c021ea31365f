"""Reorder one rank's piece of a nest for speed, without changing a bit of its results."""
