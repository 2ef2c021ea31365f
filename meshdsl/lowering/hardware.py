"""The vector registers and the cache of the processor that the code is compiled for."""

from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from meshdsl.lowering.processor import processor

LINE_BYTES = 64


class Hardware(NamedTuple):
    vector_bytes: int
    registers: int
    cache_bytes: int
    """The L2 cache of one core."""


@cache
def hardware() -> Hardware:
    features = processor().split()
    if "+avx512f" in features:
        return Hardware(64, 32, _cache_bytes())
    if "+avx" in features:
        return Hardware(32, 16, _cache_bytes())
    return Hardware(16, 16 if "+sse2" in features else 32, _cache_bytes())


def _cache_bytes() -> int:
    for folder in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        with suppress(OSError, ValueError):
            if int((folder / "level").read_text()) == 2:
                # A larger one is shared by several cores.
                return min(int((folder / "size").read_text().strip().removesuffix("K")) * 1024, 2**21)
    return 2**19
