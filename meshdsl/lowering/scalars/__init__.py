"""Lowering of scalar arithmetic: accumulators, math functions and floating-point freedoms."""
