"""Functions that have no description as kernels, and are called as they stand."""
