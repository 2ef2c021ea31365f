"""Passes that remove allocations and copies from a program on memrefs."""
