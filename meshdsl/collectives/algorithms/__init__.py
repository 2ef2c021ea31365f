"""Collective algorithms: each builds the rounds that implement a communication spec."""
