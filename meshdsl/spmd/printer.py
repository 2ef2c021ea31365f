"""The text form of an SPMD program, with a line for each step.

    %y_2 = all_reduce(inout %y_1) arith.addf algorithm(ring) bytes(336) : f32[7, 3]  // its cause

`8@x` is a dimension that is cut evenly along the axis `x`, and `8@x{0, 3, 8}` one with other boundaries.
`stores(6x8)` is the largest buffer of any rank, where that is more than a shard or less than the tensor.
"""

from collections.abc import Iterator, Sequence

from meshdsl.graph.kernels import Loop
from meshdsl.scalar.printer import Names, show_scalar
from meshdsl.sharding.boxes import Boxes
from meshdsl.sharding.cuts import Cut
from meshdsl.sharding.cyclic import Dealing
from meshdsl.sharding.sliced_cuts import SlicedCut
from meshdsl.spmd.ir import SpmdProgram, SpmdRegion, SpmdStep, SpmdValue
from meshdsl.support.terminal import printable


def show(program: SpmdProgram, causes: bool = True) -> str:
    """Without the causes, which name files and lines, the text depends on the decisions alone."""
    printer = _Printer(program, causes)
    lines = [f"spmd @{program.name} {{", *printer.region(program.body, "return"), "}"]
    return "\n".join(map(printable, lines))


def show_cut(cut: Cut | None, span: range) -> str:
    if cut is None or cut.block:
        return str(cut or "")
    if isinstance(cut, SlicedCut):
        return f"{cut}{{{', '.join(f'{each.start}:{each.stop}' for each in cut.slices)}}}"
    bounds = [span.start, *(min(max(point, span.start), span.stop) for point in cut.points), span.stop]
    uneven = "" if cut.is_even(span) else f"{{{', '.join(map(str, bounds[:: -1 if cut.descending else 1]))}}}"
    return f"{cut}{uneven}"


def show_loops(loops: Sequence[Loop], cuts: Sequence[Cut | None]) -> str:
    return f"loops({', '.join(x.name + show_cut(cut, x.span) for x, cut in zip(loops, cuts, strict=True))})"


def show_sizes(boxes: Boxes) -> str:
    return "x".join(map(str, boxes.sizes[boxes.volumes.argmax()]))


def _type(value: SpmdValue) -> str:
    shape, sharding, stored = value.tensor.shape, value.sharding, value.storage.boxes
    cuts = sharding.cuts if sharding else (None,) * len(shape)
    dims = (f"{extent}{show_cut(cut, range(extent))}" for extent, cut in zip(shape, cuts, strict=True))
    words = [f"{value.tensor.element}[{', '.join(dims)}]"]
    if sharding and sharding.ranks:
        words.append(f"ranks{list(sharding.ranks)}")
    if stored.order and not sharding:
        words.append(f"dealt({', '.join(map(_dealing, stored.order))})")
    if value.partial:
        words.append(f"partial({', '.join(value.partial)})")
    if not (sharding.owned.covers(stored) if sharding else (stored.sizes == shape).all()):
        words.append(f"stores({show_sizes(stored)})")
    return " ".join(words)


def _dealing(dealing: Dealing | None) -> str:
    if not dealing:
        return "_"
    return f"{'×'.join(dealing.axes)}:cyclic({dealing.block})" + f"{dealing.shift:+}" * bool(dealing.shift)


class _Printer:
    def __init__(self, program: SpmdProgram, causes: bool) -> None:
        self._causes = causes
        self._asynchronous = program.asynchronous
        self._names = Names()

    def region(self, region: SpmdRegion, terminator: str = "yield") -> Iterator[str]:
        lines = [f"{self._name(value)} = argument : {_type(value)}" for value in region.parameters]
        lines += [line for step in region.steps for line in self._step(step)]
        lines.append(f"{terminator} {', '.join(map(self._name, region.yields))}".rstrip())
        return (f"  {line}" for line in lines)

    def _step(self, step: SpmdStep) -> Iterator[str]:
        operands = ("inout " * (value in step.overwrites) + self._name(value) for value in step.operands)
        defined = [*map(self._name, step.results), *(self._names(each, each.name) for each in step.symbols)]
        words = [", ".join(defined), "="] if defined else []
        words += ["async"] * (step in self._asynchronous)
        words += [step.kind + f"({', '.join(operands)})" * bool(step.operands), *step.attributes]
        if step.scalars:
            words.append(f"[{', '.join(show_scalar(each, self._names) for each in step.scalars)}]")
        if step.regions:
            for number, region in enumerate(step.regions):
                yield "} {" if number else " ".join([*words, "{"])
                yield from self.region(region)
            words = ["}"]
        if step.results:
            words += [":", ", ".join(map(_type, step.results))]
        yield " ".join(words) + f"  // {step.cause}" * bool(self._causes and step.cause.reason)

    def _name(self, value: SpmdValue) -> str:
        return self._names(value, value.tensor.name)
