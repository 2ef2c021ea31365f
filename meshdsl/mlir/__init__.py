"""The MLIR toolchain, and the kit with which all packages build and rewrite MLIR."""
