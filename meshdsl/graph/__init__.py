"""The graph stage: from loops over buffers to an SSA graph of kernels on tensors. See pipeline.py."""
