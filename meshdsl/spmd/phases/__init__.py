"""Kernels that run in phases once a coupled loop is split, with exchanges between the phases."""
