"""Stencil sweeps: time skewing for the cache, and aligned vector code for their rows."""
