"""Load MLIR and describe it as kernels on tensors."""
