"""The text of a lowering script: `script.mlir`, with a plan's directives written in."""

from collections.abc import Collection, Mapping, Sequence

from meshdsl.lowering.compiler import usual_script
from meshdsl.lowering.scalars.floats import USUAL


def write_script(
    tiles: Mapping[str, Sequence[int]], freedoms: Sequence[str], without: Collection[str]
) -> str:
    """The lines that name one of `without` are left out. It is edited as text, to keep its comments."""
    lines = usual_script().splitlines(keepends=True)
    first, *_, last = (at for at, line in enumerate(lines) if any(f'"{name}"' in line for name in USUAL))
    lines[first : last + 1] = [lines[first].replace(USUAL[0], name) for name in freedoms]
    text = "".join(line for line in lines if not any(f'"{name}"' in line for name in without))
    if not tiles:
        return text
    from meshdsl.lowering.script_tiling import with_tiling  # The transform bindings are slow to import.

    return with_tiling(text, tiles)
