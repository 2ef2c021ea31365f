"""Passes on tensors: fusion, and preparation for in-place bufferization."""
