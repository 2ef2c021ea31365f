"""Optimisations of an SPMD program."""
