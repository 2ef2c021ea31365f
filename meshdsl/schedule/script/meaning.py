"""What a script's statements mean for a program and a mesh: the directives that they stand for."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from meshdsl.collectives.custom.fixed_rounds import FixedRounds
from meshdsl.errors import Error, suggest
from meshdsl.graph.ir import ProgramInfo
from meshdsl.schedule.axes import check_axes
from meshdsl.schedule.directives import (
    ALGORITHM_NAMES,
    AUTO,
    EXCHANGE_KINDS,
    MOST_STEPS,
    TIMINGS,
    Deepen,
    Directive,
    Distribute,
    FixExchange,
    FromTransform,
    Pin,
    SaveMemory,
    Shard,
)
from meshdsl.schedule.numbering import Numbering, bare_name, is_numbered, tensor_names
from meshdsl.schedule.script.statements import (
    KERNEL,
    LOOP,
    PROGRAM,
    TENSOR,
    USE,
    NamedTable,
    Statement,
    Subject,
    Value,
    attribute_text,
    boundaries,
    entry_name,
    indexed_dims,
    strings,
)
from meshdsl.sharding.cuts import Cut
from meshdsl.sharding.grid import Axes, Grid

_PLACING = ("shard", "distribute", "replicate", "pin")
_SUMMING = {"sum_in_panels": True, "sum_at_once": False}
_VERBS_BY_SUBJECT = {
    PROGRAM: ("on_mesh", "save_memory"),
    TENSOR: ("shard", "replicate", "pin"),
    USE: ("shard", "replicate"),
    KERNEL: ("distribute", "replicate", "pin", "take_partial_sums", *_SUMMING),
    LOOP: ("deepen",),
    **dict.fromkeys(EXCHANGE_KINDS, ("exchange",)),
}


class _StatedCut(NamedTuple):
    axes: Axes
    cut: Cut | None = None
    """If the script gives its boundaries."""


def expanded(
    directives: Sequence[Directive], describe: Callable[[Sequence[str]], ProgramInfo], grid: Grid
) -> tuple[ProgramInfo, list[Directive]]:
    """The program's graph, in which the named tensors are kept, and the directives without scripts."""
    description = describe(tensor_names(directives))
    plain: list[Directive] = []
    for given in directives:
        if not isinstance(given, FromTransform):
            plain.append(given)
            continue
        if (own := describe(tensor_names([given]))) is not description:
            _refuse_renumbering(given, own.folded_names - description.folded_names)
        plain += _Meaning(given, description, grid)
    return description, plain


def _refuse_renumbering(script: FromTransform, kept: Collection[str]) -> None:
    for statement in script.statements:
        for name in strings(statement.subject.name):
            if is_numbered(name) and (bare := bare_name(name).removesuffix("/")) in kept:
                raise Error(
                    f'another directive keeps more values called "{bare}" from being folded, which changes '
                    f'what "{name}" means. Plan with that directive first, and edit the script of that plan.',
                    statement.subject_location,
                )


def stated_mesh(statement: Statement) -> dict[str, int] | None:
    if (value := statement.arguments[0]) is None:
        return None
    axes = {}
    for pair in value if isinstance(value, tuple) and value else [None]:
        match pair:
            case (str(axis), int(size)) if axis not in axes:
                axes[axis] = size
            case _:
                raise _misfit(
                    statement, 0, 'a mesh. List each axis once with its size, as in [["x", 2], ["y", 3]]'
                )
    return axes


class _Meaning:
    def __init__(self, script: FromTransform, description: ProgramInfo, grid: Grid) -> None:
        self._script, self._grid, self._names = script, grid, Numbering(description)
        self._folded = description.folded_names
        self._entry = entry_name(description.graph.name)

    def __iter__(self) -> Iterator[Directive]:
        by_subject: dict[Subject, list[Statement]] = defaultdict(list)
        for statement in self._script.statements:
            subject, verb = statement.subject, statement.verb
            if verb not in (verbs := _VERBS_BY_SUBJECT.get(subject.kind, ())):
                remedy = f"Use @{', @'.join(verbs)}." if verbs else "Match something in it."
                raise Error(f"@{verb} doesn't apply to a {subject.kind}. {remedy}", statement.location)
            for earlier in by_subject[subject]:
                if any({earlier.verb, verb} <= set(group) for group in ([verb], _PLACING, _SUMMING)):
                    raise Error(
                        f"this is already decided at {earlier.location}. Remove one of the two.",
                        statement.location,
                    )
            by_subject[subject].append(statement)
        for subject, statements in by_subject.items():
            if subject.kind == KERNEL:
                yield self._kernel({each.verb: each for each in statements})
            elif subject.kind == PROGRAM:
                yield from self._program(statements)
            else:
                methods = {TENSOR: self._tensor, USE: self._tensor, LOOP: _loop}
                yield methods.get(subject.kind, _exchange)(statements[0])

    def _program(self, statements: list[Statement]) -> Iterator[Directive]:
        for statement in statements:
            if statement.subject.name != self._entry:
                raise Error(
                    f'the program is "{self._entry}". Match that, or give the script its own program.',
                    statement.subject_location,
                )
            if statement.verb == "save_memory":
                yield SaveMemory(statement.location)
            elif (axes := stated_mesh(statement)) and list(axes.items()) != (
                own := list(self._grid.axes.items())
            ):
                raise Error(
                    f"the plan's mesh is {attribute_text(tuple(own))}. Write that here, or plan on this one.",
                    statement.argument_locations[0],
                )

    def _tensor(self, statement: Statement) -> Shard | Pin:
        name, *at = _names(statement, 2 if statement.subject.kind == USE else 1)
        tensors = self._names.find_tensors(name, statement.subject_location)
        if statement.verb == "pin":
            return Pin(name, _integer(statement, "rank"), statement.argument_locations[0])
        shape = () if not tensors or tensors[0].buffer.dimensionless else tensors[0].shape
        if tensors:
            _check_count(statement, len(shape), "dimensions")
        cuts = self._cuts(statement, [[range(extent)] for extent in shape])
        given = {dim: each.cut for dim, each in enumerate(cuts) if each and each.cut}
        sizes = {
            dim: [abs(b - a) for a, b in pairwise(boundaries(x, range(shape[dim])))]
            for dim, x in given.items()
        }
        return Shard(
            name,
            tuple(each.axes if each else AUTO for each in cuts),
            tuple((dim, tuple(each)) for dim, each in sizes.items()),
            at[0] if at else None,
            tuple(dim for dim, cut in given.items() if cut.descending),
            statement.location,
        )

    def _kernel(self, statements: dict[str, Statement]) -> Distribute:
        if not (statement := next((statements[each] for each in _PLACING if each in statements), None)):
            raise Error(
                "this kernel's loops are not stated. Add its @distribute.",
                next(iter(statements.values())).location,
            )
        (name,) = _names(statement, 1)
        if name in self._folded and f"{name}/0" not in self._names.kernels:
            raise Error(
                f'"{name}" is folded into its users, and has no kernel unless its tensor is named. '
                "Shard that, or remove this.",
                statement.subject_location,
            )
        for kernel in self._names.find_kernels(name, statement.subject_location):
            _check_count(statement, len(kernel.loops), "loops")
            spans = [
                [loop.span, *(range(tensor.shape[dim]) for tensor, dim in indexed_dims(kernel, at))]
                for at, loop in enumerate(kernel.loops)
            ]
            cuts = self._cuts(statement, spans)
        if None in cuts:
            raise _misfit(
                statement, cuts.index(None), "a cut. Decide all of a kernel's loops, or leave out the kernel"
            )
        given = {at: each.cut for at, each in enumerate(cuts) if each and each.cut}
        partial = statements.get("take_partial_sums")
        return Distribute(
            name,
            tuple(each.axes for each in cuts if each),
            tuple((at, cut.points) for at, cut in given.items()),
            tuple(at for at, cut in given.items() if cut.descending),
            _integer(statement, "rank") if statement.verb == "pin" else None,
            self._axes(partial, 0, partial.arguments[0]) if partial else (),
            next((panels for verb, panels in _SUMMING.items() if verb in statements), None),
            statement.location,
        )

    def _cuts(self, statement: Statement, spans: list[list[range]]) -> list[_StatedCut | None]:
        """None leaves a dimension open. Each has the `spans` that its boundaries may run over."""
        if statement.verb in ("replicate", "pin"):
            return [_StatedCut(())] * len(spans)
        return [self._cut(statement, at, each) for at, each in enumerate(spans)]

    def _cut(self, statement: Statement, at: int, spans: list[range]) -> _StatedCut | None:
        if (value := statement.arguments[at]) is None:
            return None
        if not isinstance(value, NamedTable):
            return _StatedCut(self._axes(statement, at, value))
        axes, numbers = (
            self._axes(statement, at, value.name),
            [x for x in value.numbers if isinstance(x, int)],
        )
        is_loop, span = statement.subject.kind == KERNEL, spans[0]
        if axes and len(numbers) == self._grid.extent(axes) + 1:
            ascending = sorted(numbers)
            cut = Cut(axes, tuple(ascending[1:-1]), descending=numbers != ascending)
            if tuple(numbers) in [
                boundaries(cut if is_loop else cut.clipped(span.stop), each) for each in spans
            ]:
                return _StatedCut(axes, cut)
        raise Error(
            f"these boundaries don't fit {'loop' if is_loop else 'dimension'} {at} of "
            f"{attribute_text(statement.subject.name)} at {statement.location}. Name its axes, and give "
            f"{self._grid.extent(axes) + 1} numbers in order from {span.start} to {span.stop}.",
            statement.argument_locations[at],
        )

    def _axes(self, statement: Statement, at: int, value: Value) -> Axes:
        if value not in (axes := strings(value), *axes):
            raise _misfit(statement, at, "an axis or a list of axes")
        check_axes(axes, self._grid, statement.argument_locations[at])
        return axes


def _loop(statement: Statement) -> Deepen:
    if not 1 <= (depth := _integer(statement, "depth")) <= MOST_STEPS:
        raise _misfit(statement, 0, f"a depth from 1 to {MOST_STEPS}")
    return Deepen(_names(statement, 1)[0], depth, statement.subject_location)


def _exchange(statement: Statement) -> FixExchange:
    name = statement.subject.name
    tensors = _names(statement, len(name) if isinstance(name, tuple) and len(name) > 1 else 1)
    directive = FixExchange(statement.subject.kind, tensors, location=statement.location)
    if (timing := statement.arguments[1]) is not None:
        directive = replace(directive, timing=_one_of(statement, 1, "timing", TIMINGS, timing))
    match statement.arguments[0]:
        case None:
            return directive
        case NamedTable(rows, str(title)):
            try:
                return replace(directive, algorithm=FixedRounds(title, rows))
            except Error as error:
                raise Error(error.message, statement.argument_locations[0]) from None
        case algorithm:
            return replace(
                directive, algorithm=_one_of(statement, 0, "algorithm", ALGORITHM_NAMES, algorithm)
            )


def _names(statement: Statement, count: int) -> tuple[str, ...]:
    name = statement.subject.name
    if len(names := strings(name)) != count or name != (names if count > 1 else names[0]):
        wanted = "a name in quotes" if count == 1 else f"a list of {count} names in quotes"
        raise Error(
            f"{attribute_text(name):.80} names no {statement.subject.kind}. Give {wanted}.",
            statement.subject_location,
        )
    return names


def _integer(statement: Statement, what: str) -> int:
    if not isinstance(number := statement.arguments[0], int):
        raise _misfit(statement, 0, f"a {what}. Give a whole number")
    return number


def _one_of(statement: Statement, at: int, what: str, known: Sequence[str], value: Value) -> str:
    if not isinstance(value, str) or value not in known:
        message = f"there is no {what} {attribute_text(value):.80}. {suggest(str(value), known)}"
        raise Error(message, statement.argument_locations[at])
    return value


def _check_count(statement: Statement, count: int, what: str) -> None:
    if statement.verb in ("shard", "distribute") and len(statement.arguments) != count:
        sequence = f"{statement.verb}_{count}d" if count else "replicate"
        raise Error(
            f"{attribute_text(statement.subject.name)} has {count} {what}. Use @{sequence}.",
            statement.location,
        )


def _misfit(statement: Statement, at: int, wanted: str) -> Error:
    where = statement.argument_locations[at]
    return Error(f"{attribute_text(statement.arguments[at]):.80} is not {wanted}.", where)
