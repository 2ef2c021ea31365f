"""Collective algorithms as rounds, and their price."""
