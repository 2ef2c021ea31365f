"""Ranks that an MPI launcher started: joining them, and ending the job when one fails."""
