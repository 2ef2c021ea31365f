"""Emit a plan as MLIR: the payload, and the transform script that turns it into the SPMD program."""
