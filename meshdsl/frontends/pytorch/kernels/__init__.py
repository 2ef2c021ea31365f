"""The ATen ops that are built from the op library, because torch-mlir's differ from PyTorch's CPU kernels."""
