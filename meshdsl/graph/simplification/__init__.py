"""Simplifications of exported programs: they undo flattened batches and transposed copies of weights."""
