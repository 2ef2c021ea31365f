"""The kit for building, inspecting and rewriting MLIR, on top of the typed bindings in `mlir.dialects`.

It has only what the bindings lack. Builders create ops at the current insertion point and location.
"""
