"""Analyses and builders that the lowering passes share."""
