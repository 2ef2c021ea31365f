"""The methods of a mesh that make directives."""

from collections.abc import Iterable, Sequence
from importlib import import_module
from os import PathLike
from typing import Any, overload

import numpy as np

from meshdsl.api import arguments
from meshdsl.api.arguments import AxisNames, Sizes
from meshdsl.collectives.algorithms import mpi_allreduce
from meshdsl.collectives.algorithms.registry import ALGORITHMS
from meshdsl.collectives.standard import KINDS
from meshdsl.errors import Error, caller
from meshdsl.frontends.numpy.dispatch import Recorded
from meshdsl.lowering.compiler import check_script
from meshdsl.schedule.axes import check_axes, check_rank
from meshdsl.schedule.directives import (
    AUTO,
    MOST_STEPS,
    MOST_THREADS,
    Auto,
    Deepen,
    Distribute,
    ExactFloats,
    FastFloats,
    Force,
    LowerWith,
    Overlap,
    Pin,
    Shard,
    SplitLoops,
    Tie,
    Tile,
    UseThreads,
)
from meshdsl.schedule.handles import KernelKey, LoopKey, TensorKey
from meshdsl.schedule.imported_shardings import directive_for
from meshdsl.sharding.grid import Grid
from meshdsl.sharding.notations.importing import Imported, Unfitted
from meshdsl.support.element_types import Array
from meshdsl.support.files import read_text, user_path


class DirectiveMaker(Grid):
    """A directive is checked against these axes, and then fits any mesh that has them."""

    @overload
    def shard(
        self,
        tensor: Array,
        *dims: AxisNames | Auto | Imported | None,
        sizes: Sizes | None = None,
        at: KernelKey | None = None,
        reverse: Sequence[int] = (),
    ) -> Array: ...
    @overload
    def shard(
        self,
        tensor: TensorKey,
        *dims: AxisNames | Auto | None,
        sizes: Sizes | None = None,
        at: KernelKey | None = None,
        reverse: Sequence[int] = (),
    ) -> Shard: ...
    @overload
    def shard(
        self, tensor: TensorKey, sharding: Imported, /, *, at: KernelKey | None = None
    ) -> Shard | Pin: ...
    def shard(
        self,
        tensor: TensorKey | Array,
        *dims: AxisNames | Auto | Imported | None,
        sizes: Sizes | None = None,
        at: KernelKey | None = None,
        reverse: Sequence[int] = (),
    ) -> Shard | Pin | Array:
        """Split a tensor, with one entry for each of its dimensions.

        An entry is an axis, a tuple of axes (major first), `None` for unsplit, or `md.AUTO`.
        `sizes={0: [2, 3, 7]}` cuts a dimension by hand, and `at=kernel` binds only that kernel's use.
        `reverse=[0]` deals out a dimension's pieces from its end.
        One sharding, from `plan.sharding` or `md.Sharding.from_hlo` and its like, can stand for all entries.
        """
        if len(dims) == 1 and isinstance(dims[0], Imported):
            if sizes is not None or reverse:
                raise Error("a sharding has its own cuts. Leave out sizes= and reverse=.", caller())
            return self._shard_like(tensor, dims[0], at)
        entries = tuple(
            dim if dim is AUTO else () if dim is None else arguments.axis_names(dim) for dim in dims
        )
        check_axes([axis for entry in entries if entry is not AUTO for axis in entry], self, caller())
        is_traced = isinstance(tensor, Recorded)
        if isinstance(tensor, np.ndarray | np.generic) and not is_traced:
            return tensor
        kernel = None if at is None else arguments.kernel_key(at)
        directive = Shard(
            "" if is_traced else arguments.tensor_key(tensor),
            entries,
            arguments.numbers_by_position("sizes", sizes, entries),
            kernel,
            arguments.positions(reverse, entries),
            caller(),
        )
        return (
            import_module("meshdsl.api.tracing").shard_traced(tensor, directive) if is_traced else directive
        )

    def _shard_like(self, tensor: Any, sharding: Imported, at: KernelKey | None) -> Shard | Pin | Array:
        kernel = None if at is None else arguments.kernel_key(at)
        if isinstance(tensor, TensorKey):
            return directive_for(sharding, tensor, self, kernel, caller())
        if isinstance(sharding, Unfitted):
            sharding = sharding.fitted(self, getattr(tensor, "shape", ()))
        directive = directive_for(sharding, "", self, kernel, caller())
        if isinstance(directive, Shard):
            sizes = dict(directive.sizes)
            array: Array = tensor
            return self.shard(array, *directive.dims, sizes=sizes, at=at, reverse=directive.reverse)
        if isinstance(tensor, Recorded) or not isinstance(tensor, np.ndarray):
            raise Error(
                "only a named tensor can be on one rank. Pass mesh.pin(name, rank) to md.plan.", caller()
            )
        return tensor

    def pin(self, tensor: TensorKey, rank: int) -> Pin:
        """Keep the whole of a tensor on one rank alone."""
        if not arguments.is_whole(rank):
            raise Error(f"{rank!r} is no rank. Give a whole number from 0 to {self.size - 1}.", caller())
        check_rank(rank, self, caller())
        return Pin(arguments.tensor_key(tensor), int(rank), caller())

    def tie(self, result: TensorKey, argument: TensorKey) -> Tie:
        """Give a result whatever sharding an argument gets, so that it can be passed in again."""
        return Tie(arguments.tensor_key(result), arguments.tensor_key(argument), caller())

    def split(self, loop: LoopKey | Iterable[LoopKey], axis: AxisNames) -> SplitLoops:
        """Distribute a loop, or several, over an axis or a tuple of axes."""
        loops = tuple(loop) if isinstance(loop, Iterable) and not isinstance(loop, str) else (loop,)
        if not (axes := arguments.axis_names(axis)) or not loops:
            raise Error('split() needs a loop and an axis, as in mesh.split("i", "x").', caller())
        check_axes(axes, self, caller())
        return SplitLoops(loops, axes, caller())

    def distribute(
        self,
        kernel: KernelKey,
        *loops: AxisNames | None,
        points: Sizes | None = None,
        reverse: Sequence[int] = (),
        rank: int | None = None,
        partial: AxisNames = (),
    ) -> Distribute:
        """Decide everything about one kernel, with one entry for each of its loops.

        `points={0: [4, 9]}` begins new pieces of a loop at those iterations, and `rank` runs the kernel on
        one rank alone. With `partial`, it works on the unreduced terms of a sum along those axes.
        """
        entries = tuple(() if loop is None else arguments.axis_names(loop) for loop in loops)
        check_axes([axis for axes in entries for axis in axes], self, caller())
        if rank is not None and (not arguments.is_whole(rank) or any(entries)):
            raise Error("rank= takes a whole number, and leaves every loop whole.", caller())
        cuts = arguments.numbers_by_position("points", points, entries)
        return Distribute(
            arguments.kernel_key(kernel),
            entries,
            cuts,
            arguments.positions(reverse, entries),
            rank,
            arguments.axis_names(partial),
            caller(),
        )

    def force(self, algorithm: str, tensor: TensorKey | None = None, *, kind: str | None = None) -> Force:
        """Use this algorithm for every exchange, or for those of one tensor or one kind."""
        arguments.check_name("algorithm", algorithm, (*ALGORITHMS, mpi_allreduce.LIBRARY))
        if kind is not None:
            arguments.check_name("kind of exchange", kind, (*KINDS, "reshard", "halo"))
        return Force(algorithm, None if tensor is None else arguments.tensor_key(tensor), kind, caller())

    def deepen(self, loop: LoopKey, steps: int) -> Deepen:
        """Make this many steps of a time loop for each exchange of halos, and each pass over memory."""
        if not (arguments.is_whole(steps) and 1 <= steps <= MOST_STEPS):
            raise Error(f"a pass can't make {steps!r} steps. Give a number from 1 to {MOST_STEPS}.", caller())
        return Deepen(loop, int(steps), caller())

    def overlap(self, wanted: bool = True) -> Overlap:
        """Let exchanges run beside computing wherever they can, or nowhere. By default, where that pays."""
        if not isinstance(wanted, bool):
            raise Error(f"overlap() takes True or False, not {wanted!r}.", caller())
        return Overlap(wanted, caller())

    def tile(self, kernel: KernelKey, *sizes: int | None) -> Tile:
        """Run each rank's part of a kernel in tiles, with a size for each loop. `None` leaves one whole."""
        if not any(sizes) or not all(
            each is None or (arguments.is_whole(each) and 0 < each < 2**31) for each in sizes
        ):
            raise Error(
                f"{sizes!r} are no tile sizes. Give each loop a whole number from 1 up or None, "
                'and at least one a number, as in mesh.tile("h", 64, None).',
                caller(),
            )
        return Tile(arguments.kernel_key(kernel), tuple(int(each or 0) for each in sizes), caller())

    def threads(self, count: int) -> UseThreads:
        """Run this many threads in each rank, whatever the topology's `cores` and the machine's."""
        if not (arguments.is_whole(count) and 1 <= count <= MOST_THREADS):
            raise Error(
                f"a rank can't run {count!r} threads. Give a number from 1 to {MOST_THREADS}.", caller()
            )
        return UseThreads(int(count), caller())

    def exact_floats(self) -> ExactFloats:
        """Take terms in order and use the C library's functions. An MLIR program then keeps its bits."""
        return ExactFloats(caller())

    def fast_floats(self) -> FastFloats:
        """Allow fused multiply-adds anywhere, and factors in another order. Either can change any result."""
        return FastFloats(caller())

    def lower_with(self, script: str | PathLike[str]) -> LowerWith:
        """Compile with this script in place of `plan.lowering_ir`: its text, or the path of its file."""
        is_text = isinstance(script, str) and "transform.named_sequence" in script
        text = str(script) if is_text else read_text(user_path(script))
        check_script(text)
        return LowerWith(text, caller())
