"""SciPy's sparse matrices. A pattern is a constant of the program, and only the values are traced."""
