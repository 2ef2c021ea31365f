"""Python's own control flow and built-in functions on traced values, for code that has been rewritten."""
