"""Emit each kind of kernel."""
