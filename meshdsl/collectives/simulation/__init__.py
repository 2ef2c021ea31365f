"""Simulate rounds of transfers on a network."""
