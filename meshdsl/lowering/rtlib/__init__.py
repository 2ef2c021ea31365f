"""The runtime library, written in MLIR, and the passes that call it: MPI, threads and profiling."""
