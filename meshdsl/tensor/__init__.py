"""The tensor IR: what NumPy tracing and StableHLO build, its passes, and its lowering to statements."""
