"""Compile exchanges to per-rank message tables and their interpreter."""
