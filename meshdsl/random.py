"""Counter-based random numbers, which are the same under every sharding and in plain NumPy.

Example:
    >>> md.random.uniform(7, (2, 3)).shape
    (2, 3)
"""

from meshdsl.frontends.numpy.random import bits, integers, normal, uniform

__all__ = ["bits", "integers", "normal", "uniform"]
