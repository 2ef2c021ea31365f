"""NumPy's functions on traced arrays. Importing a module registers its functions for dispatch."""

from meshdsl.frontends.numpy.library import (  # noqa: F401
    calculus,
    creation,
    elementwise,
    histograms,
    indexing,
    joining,
    lookups,
    products,
    reductions,
    shapes,
    statistics,
    ufuncs,
)
