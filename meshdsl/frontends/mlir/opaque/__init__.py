"""Opaque kernels: functions that have no form as kernels, and are called unchanged on unsplit operands."""
