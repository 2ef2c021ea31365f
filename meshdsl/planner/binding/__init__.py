"""Check directives against a program and a mesh, and find the tensors and loops that they bind."""
