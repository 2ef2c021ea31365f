"""The code generation options that the directives set. None changes the plan's communication."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from meshdsl.errors import Error
from meshdsl.graph.ir import ProgramInfo
from meshdsl.graph.kernels import Kernel, LinalgBody
from meshdsl.schedule.directives import Directive, ExactFloats, FastFloats, LowerWith, Tile, UseThreads
from meshdsl.schedule.numbering import Numbering

SHARING_STEPS = ("meshdsl.allow_threads", "meshdsl.share_nests", "meshdsl.share_kernels")
"""The steps of a lowering script that share work among threads."""

Single = TypeVar("Single", bound=LowerWith | UseThreads)


@dataclass(frozen=True)
class CodegenOptions:
    tiles: dict[str, tuple[int, ...]]
    """By each kernel's label."""
    exact_floats: bool
    fast_floats: bool
    script: LowerWith | None
    threads: UseThreads | None


def codegen_options(description: ProgramInfo, directives: Sequence[Directive]) -> CodegenOptions:
    exact, script = ExactFloats() in directives, _single(LowerWith, "lowering script", directives)
    names = Numbering(description)
    tiles: dict[str, tuple[int, ...]] = {}
    for directive in directives:
        if script and isinstance(directive, Tile | ExactFloats | FastFloats):
            raise Error(
                "a lowering script of your own leaves this directive nothing to change. "
                "Plan with it first, and start your script from that plan's lowering_ir.",
                directive.location,
            )
        if exact and isinstance(directive, FastFloats):
            raise Error(
                "fast_floats allows what exact_floats forbids. Remove one of them.", directive.location
            )
        if isinstance(directive, Tile):
            for kernel in names.find_kernels(directive.kernel, directive.location):
                _check_tile(directive, kernel, exact)
                if tiles.setdefault(names.labels[kernel], directive.sizes) != directive.sizes:
                    raise Error(
                        f'"{kernel.name}" is tiled twice, in different ways. Remove one of them.',
                        directive.location,
                    )
    threads = _single(UseThreads, "number of threads", directives)
    if (
        script
        and threads
        and threads.count > 1
        and not any(f'"{step}"' in script.text for step in SHARING_STEPS if "share" in step)
    ):
        raise Error(
            "the lowering script gives these threads no work. "
            "Start it from the lowering_ir of a plan with threads.",
            threads.location,
        )
    return CodegenOptions(tiles, exact, FastFloats() in directives, script, threads)


def _single(kind: type[Single], what: str, directives: Sequence[Directive]) -> Single | None:
    given = list(dict.fromkeys(each for each in directives if isinstance(each, kind)))
    if len(given) > 1:
        raise Error(f"this is a second {what}. Remove one of them.", given[1].location)
    return given[0] if given else None


def _check_tile(tile: Tile, kernel: Kernel, exact: bool) -> None:
    if not isinstance(kernel.body, LinalgBody):
        raise Error(
            f'"{kernel.name}" is no linalg op, nor a perfect loop nest that becomes one, '
            "so it can't be tiled. Leave out this directive.",
            tile.location,
        )
    if len(tile.sizes) != len(kernel.loops):
        loops = ", ".join(loop.name for loop in kernel.loops)
        raise Error(
            f'"{kernel.name}" has {len(kernel.loops)} loops. Give a size or None for each of {loops}.',
            tile.location,
        )
    # Tiling the outermost reduction keeps the order of summation. Tiling an inner one doesn't.
    reductions = [at for at in range(len(kernel.loops)) if any(at not in x.owners for x in kernel.outputs)]
    any_order = not exact and not kernel.body.candidates and all(each.combiner for each in kernel.outputs)
    for at in reductions[1:]:
        if tile.sizes[at] and not any_order:
            raise Error(
                f'tiles of "{kernel.loops[at].name}" would change the order in which "{kernel.name}" '
                "reduces, and with it the result. Give that loop None.",
                tile.location,
            )
