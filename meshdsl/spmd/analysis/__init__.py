"""The time, work and memory of an SPMD program."""
