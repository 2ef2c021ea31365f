"""The tensor IR, which NumPy tracing, StableHLO and PyTorch's own kernels build."""
