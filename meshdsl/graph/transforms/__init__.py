"""Rewrites that turn loop nests into kernels that can be split."""
