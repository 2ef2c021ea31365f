"""Dependence analysis of loop nests, and their description as kernels."""
