"""The phases of a scan along a split dimension, by reduce-then-scan.

Each rank summarises its piece. The total before each piece, its carry, then passes from one rank to the next.
Each rank runs the scan's own statements, beginning with its carry.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from meshdsl.graph.analysis import work
from meshdsl.graph.analysis.scans import as_scan
from meshdsl.graph.kernels import AccessMap, Kernel, KernelOutput, NestBody, Operand, Subscript, Tensor
from meshdsl.graph.statements import (
    Access,
    Body,
    Buffer,
    If,
    Load,
    Statement,
    Store,
    loads,
    perfect_nest,
    rewrite,
    stores,
    written,
)
from meshdsl.scalar.expressions import Scalar, Variable, as_integer, constant, substitute
from meshdsl.scalar.linear import linear
from meshdsl.sharding.cuts import Cut
from meshdsl.spmd.kernel_partition import KernelSplit
from meshdsl.spmd.phases.summaries import Scalars, summary_of
from meshdsl.tensor.ops.scalars import negated

_LONGEST_CHAIN = 8
"""With more pieces, the first rank gathers the summaries and computes all carries, in two messages' time."""


def scan_phases(split: KernelSplit) -> list[KernelSplit]:
    return _ScanExpansion(split).phases()


class _ScanExpansion:
    """Every phase has a loop over the pieces, which stands in the scan's place or comes after the others."""

    def __init__(self, split: KernelSplit) -> None:
        kernel, body = split.kernel, split.kernel.body
        along = [loop.kind for loop in kernel.loops].index("coupled")
        assert isinstance(body, NestBody)
        scan, cut = as_scan(body.statements, along), split.cuts[along]
        assert scan and cut
        self._split, self._kernel, self._scan, self._along = split, kernel, scan, along
        self._location, self._count = kernel.location, len(cut.points) + 1
        self._one_each = Cut(cut.axes, tuple(range(1, self._count)), cut.descending)
        self._spans = {x: loop.span for x, loop in zip(body.variables, kernel.loops, strict=True)}
        self._step, self._piece = body.variables[along], Variable("index", "piece")
        self._others = {
            variable: span for variable, span in self._spans.items() if variable is not self._step
        }
        self._operands = dict(zip(body.buffers, kernel.operands, strict=True))
        self._contents = {buffer: each.tensor for buffer, each in self._operands.items()}
        self._summary = summary_of(scan.totals)
        self._carries = [self._buffer("carry", self._count, x.previous.type) for x in scan.totals]
        # Words of one type share a tensor, and so a message.
        types = [each.type for each in self._summary.starts]
        buffers = {
            x: self._buffer("summary", self._count - 1, x, types.count(x)) for x in dict.fromkeys(types)
        }
        self._words = [(buffers[x], self._at(0, types[:at].count(x))) for at, x in enumerate(types)]

    def phases(self) -> list[KernelSplit]:
        return [*self._summarise(), *self._carry(), self._run()]

    def _summarise(self) -> Iterable[KernelSplit]:
        summary, pieces = self._summary, range(self._count - 1)
        yield self._phase("summary", pieces, self._others, self._store_words(summary.starts))
        yield self._phase("summary", pieces, self._spans, self._update(summary.updated_quickly))
        words = self._load_words()
        if as_integer(suffices := summary.suffices(words)) is None:
            steps = {self._step: self._spans[self._step]}
            again = perfect_nest(steps, self._update(summary.updated), self._location)
            body: Body = (
                *words,
                If(negated(suffices), (*self._store_words(summary.starts), *again), (), self._location),
            )
            yield self._phase("summary", pieces, self._others, body, rarely=steps)

    def _update(self, update: Callable[[Scalars], Scalars]) -> Body:
        new = update(words := self._load_words())
        previous = [each.previous for each in self._scan.totals]
        terms = [x for x in self._scan.statements if not isinstance(x, Store) and x not in previous]
        return (*terms, *words, *self._store_words(new))

    def _carry(self) -> Iterable[KernelSplit]:
        first: dict[Scalar, Scalar] = {self._step: constant(self._spans[self._step].start)}
        if (last := self._count - 1) < _LONGEST_CHAIN:
            cut, turns = self._one_each, [range(piece, piece + 1) for piece in range(last)]
        else:
            cut, turns = replace(self._one_each, points=(last,) * last), [range(last)]
        previous = (each.previous for each in self._scan.totals)
        starts = [
            replace(x, indices=tuple(substitute(index, first) for index in x.indices)) for x in previous
        ]
        yield self._phase(
            "carry", range(-1, 0), self._others, (*starts, *self._store_carries(1, starts)), cut
        )
        for pieces in turns:
            carries, words = self._load_carries(), self._load_words()
            body: Body = (*carries, *words, *self._store_carries(1, self._summary.advanced(carries, words)))
            yield self._phase("carry", pieces, self._others, body, cut)

    def _run(self) -> KernelSplit:
        totals, carries = self._scan.totals, self._load_carries()
        new: dict[Scalar, Scalar] = {x.previous: carry for x, carry in zip(totals, carries, strict=True)}
        body = rewrite((each for each in self._scan.statements if each not in new), new)
        kept = self._store_carries(0, [substitute(each.store.value, new) for each in totals])
        return self._phase("", range(self._count), self._spans, (*carries, *body, *kept))

    def _buffer(self, name: str, pieces: int, element: str, *words: int) -> Buffer:
        shape = (pieces, *words, *map(len, self._others.values()))
        buffer = Buffer(f"{self._kernel.name}.{name}", shape, element, self._location)
        self._contents[buffer] = Tensor(buffer, undefined=True)
        return buffer

    def _at(self, ahead: int, *word: int) -> tuple[Scalar, ...]:
        others = (variable - span.start for variable, span in self._others.items())
        return (self._piece + ahead, *map(constant, word), *others)

    def _load_words(self) -> list[Load]:
        return [Load(buffer.element, buffer, at, self._location) for buffer, at in self._words]

    def _store_words(self, values: Scalars) -> list[Store]:
        return [Store(*word, x, self._location) for word, x in zip(self._words, values, strict=True)]

    def _load_carries(self) -> list[Load]:
        return [Load(each.element, each, self._at(0), self._location) for each in self._carries]

    def _store_carries(self, ahead: int, values: Scalars) -> list[Store]:
        pairs = zip(self._carries, values, strict=True)
        return [Store(buffer, self._at(ahead), value, self._location) for buffer, value in pairs]

    def _phase(
        self,
        name: str,
        pieces: range,
        spans: dict[Variable, range],
        iteration: Sequence[Statement],
        cut: Cut | None = None,
        rarely: dict[Variable, range] | None = None,
    ) -> KernelSplit:
        """The iteration in loops over the pieces and the spans. It has the loop of `rarely` in a branch."""
        statements = perfect_nest({self._piece: pieces} | spans, tuple(iteration), self._location)
        variables, loops, cuts = list(self._spans), list(self._kernel.loops), list(self._split.cuts)
        at = len(loops) if self._step in spans or rarely else self._along
        over_pieces = replace(loops[self._along], name=self._piece.name, span=pieces)
        variables[at : at + 1], loops[at : at + 1] = [self._piece], [over_pieces]
        cuts[at : at + 1] = [cut or self._one_each]
        changed = written(statements)
        inputs = {
            buffer: Operand(self._contents[buffer], self._reads(buffer, statements, variables))
            for buffer in dict.fromkeys(each.buffer for each in loads(statements))
            if buffer not in changed
        }
        outputs = {each: self._output(each, statements, variables) for each in changed}
        self._contents |= {buffer: each.result for buffer, each in outputs.items()}
        kernel = Kernel(
            ".".join(filter(None, (self._kernel.name, name))),
            self._location,
            tuple(loops),
            tuple(inputs.values()),
            tuple(outputs.values()),
            0 if rarely else work.operations(statements),
            NestBody(tuple(variables), (*inputs, *outputs), statements),
            slowdown=self._kernel.slowdown if self._step in spans and not name else 1,
        )
        return self._split.phase(kernel, cuts)

    def _reads(self, buffer: Buffer, body: Body, variables: Sequence[Variable]) -> tuple[AccessMap, ...]:
        if (own := self._operands.get(buffer)) in self._kernel.inputs:
            return own.reads
        return _maps([each for each in loads(body) if each.buffer is buffer], variables)

    def _output(self, buffer: Buffer, body: Body, variables: Sequence[Variable]) -> KernelOutput:
        reads = self._reads(buffer, body, variables)
        if isinstance(own := self._operands.get(buffer), KernelOutput):
            return replace(own, reads=reads)
        (writes,) = _maps([each for each in stores(body) if each.buffer is buffer], variables)
        owners = {loop: dim for dim, each in enumerate(writes) for loop, _ in each.terms}
        return KernelOutput(self._contents[buffer], reads, Tensor(buffer), writes, owners, overwrites=False)


def _maps(accesses: Sequence[Access], variables: Sequence[Variable]) -> tuple[AccessMap, ...]:
    """One map that bounds them all, if there are any. They differ only in their constants."""
    subscripts = []
    for indices in zip(*(each.indices for each in accesses), strict=True):
        offsets = [linear(each).offset for each in indices]
        terms = {
            loop: scale for loop, x in enumerate(variables) if (scale := linear(indices[0]).terms.get(x))
        }
        subscripts.append(Subscript(tuple(terms.items()), min(offsets), max(offsets)))
    return (tuple(subscripts),) if accesses else ()
