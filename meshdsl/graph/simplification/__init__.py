"""Undo the detours that exporters take: flattened batches, and transposed copies of weights."""
