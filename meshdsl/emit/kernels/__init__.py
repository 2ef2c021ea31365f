"""Emit each kind of kernel: linalg ops, loop nests and opaque functions."""
