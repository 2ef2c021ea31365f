"""NumPy's functions on traced arrays. Importing a module registers its functions for dispatch."""

from meshdsl.frontends.numpy.library import (  # noqa: F401
    calculus,
    creation,
    elementwise,
    fft,
    histograms,
    indexing,
    joining,
    linalg,
    lookups,
    products,
    reductions,
    shapes,
    sorting,
    statistics,
    ufuncs,
)
