"""Convert MLIR ops to statements on buffers. Each module has a table `HANDLERS`, by op or by dialect."""
