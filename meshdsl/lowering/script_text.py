"""The text of a lowering script: `script.mlir`, with a plan's directives written in."""

from collections.abc import Collection, Mapping, Sequence

from meshdsl.lowering.compiler import default_script
from meshdsl.lowering.scalars.floats import DEFAULT


def write_script(
    tiles: Mapping[str, Sequence[int]], freedoms: Sequence[str], without: Collection[str]
) -> str:
    """Drops the lines of the passes in `without`. The script is edited as text, to keep its comments."""
    lines = default_script().splitlines(keepends=True)
    first, *_, last = (at for at, line in enumerate(lines) if any(f'"{name}"' in line for name in DEFAULT))
    lines[first : last + 1] = [lines[first].replace(DEFAULT[0], name) for name in freedoms]
    text = "".join(line for line in lines if not any(f'"{name}"' in line for name in without))
    if not tiles:
        return text
    from meshdsl.lowering.script_tiling import with_tiling  # The transform bindings are slow to import.

    return with_tiling(text, tiles)
