"""Compile one rank's SPMD program to native code. `stages.py` has the order, and `passes.py` the passes."""
