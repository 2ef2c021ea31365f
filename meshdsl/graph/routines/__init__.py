"""Routines: kernels that are a call of one function on each rank's windows, such as an FFT of its rows."""
