"""Size-independent all-gather patterns, from which most algorithms are built."""
