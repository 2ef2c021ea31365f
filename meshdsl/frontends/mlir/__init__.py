"""Programs from MLIR text and bytecode."""
