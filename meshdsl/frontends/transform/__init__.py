"""Users' own transform scripts, applied to a program's MLIR before it is planned."""
