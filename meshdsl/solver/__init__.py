"""Minimise a pairwise cost network. Nothing here knows of meshes."""
