"""SciPy's sparse matrices. A pattern is a constant of the program, and only the values are traced."""

from meshdsl.frontends.numpy.sparse import functions  # noqa: F401
