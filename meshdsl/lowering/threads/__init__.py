"""Threads within a rank: the team that runs parallel loops, and the progress thread of exchanges."""
