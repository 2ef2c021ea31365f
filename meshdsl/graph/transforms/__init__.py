"""Loop transformations that kernel formation applies, bounds checks, and dead-code elimination."""
