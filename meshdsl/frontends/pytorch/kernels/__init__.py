"""The ATen ops that meshdsl lowers itself, because torch-mlir's differ from PyTorch's CPU kernels."""
