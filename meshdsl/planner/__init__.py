"""Search for the fastest splits and shardings that meet the directives and fit in memory."""
