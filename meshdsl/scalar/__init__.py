"""Scalar expressions, of which kernel bodies, subscripts and loop bounds are made in every IR."""
