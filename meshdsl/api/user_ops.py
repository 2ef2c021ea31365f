"""`md.op`: a user's own kernel, which is planned and split like any other."""

import ctypes
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral, Real
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from meshdsl.api.jitting import JitFunction, jit
from meshdsl.api.mesh import Topology
from meshdsl.errors import Error, Location, caller, suggest
from meshdsl.frontends.numpy.arrays import PYTHON_NUMBERS, Traced, cast, lift, wrap_value
from meshdsl.frontends.numpy.dispatch import record
from meshdsl.frontends.numpy.recording import DATA, active, current
from meshdsl.graph.routines.user_op import LibrarySymbol, MlirBody, UserRoutine, without_code
from meshdsl.mlir.tools import run_tool
from meshdsl.runtime.libraries import library_function, missing_symbol
from meshdsl.runtime.mpi.detect import under_launcher
from meshdsl.runtime.mpi.world import world
from meshdsl.support.child_errors import ToolError
from meshdsl.support.element_types import DTYPES, Array, custom_semantics
from meshdsl.support.files import user_path
from meshdsl.tensor.dtypes import DType, element_type
from meshdsl.tensor.ir import EmptyOp, Shape
from meshdsl.tensor.ops.creation import zeros
from meshdsl.tensor.ops.routines import (
    BATCH,
    Term,
    apply_routine,
    expanded,
    loop_extents,
    loop_names,
    parse_signature,
)

Amount = float | Callable[..., float]
"""A number, or a function whose parameters are named after loops, and get their sizes."""


def op(
    name: str,
    signature: str,
    *,
    whole: str = "",
    sizes: Mapping[str, int] | None = None,
    dtype: DTypeLike | Sequence[DTypeLike] | None = None,
    cost: Amount = 1,
    scratch: Amount = 0,
    library: str | PathLike[str] | None = None,
    symbol: str | None = None,
    fails: str | None = None,
    body: str | PathLike[str] | None = None,
    threads: bool = False,
) -> "UserOp":
    """Declare a kernel of your own, for traced functions to call. Each rank runs it on its own windows.

    With neither a library nor a body, it can be planned and priced, but not run.

    Args:
        name: What kernels, explanations and errors call it.
        signature: As in `einsum`, with a letter for each loop. An output is summed over the loops that it
            lacks. An input's `(i+2)` has a halo: iteration `i` reads its elements `i` to `i + 2`.
        whole: The loops that the function needs all of at once, which are never split.
        sizes: Those of the loops that only outputs have.
        dtype: The type of all operands, or a list with that of each input and then each output.
        cost: The operations in one iteration of all loops. A function gets the sizes of the loops it names.
        scratch: The bytes that a call allocates, likewise.
        library: The path of a shared library, or a name for the system's loader to find.
        symbol: Its function, by default `name`. That takes an `int64_t` size for each loop, and then a
            pointer to each operand, which is dense and row-major.
        fails: If it is given, the function returns an `int`, and any but 0 stops the run with this message.
        body: In place of a library: MLIR text or its path, with a function of a memref for each operand.
        threads: Whether a rank's threads may call the function at the same time.

    Returns:
        A function of the inputs, which gives the output, or a tuple of several.

    Example:
        >>> solve_rows = md.op("solve_rows", "bn->bn", whole="n", cost=lambda n: 8 * n)
        >>> traced = md.trace(lambda x: solve_rows(x), x)
        >>> print(md.plan(traced, mesh, mesh.shard("x", "data", None)).sharding("solve_rows"))
        [8@data, 4]
    """
    if not (isinstance(name, str) and name.isidentifier() and name.isascii()):
        raise Error(f'{name!r} is no name for an op. Give one such as "smooth".', caller())
    loops = _Loops.of(signature, whole, sizes or {})
    for what, amount in (("cost", cost), ("scratch", scratch)):
        _check_amount(what, amount, loops.names)
    if library is not None and body is not None:
        raise Error("an op takes a library or a body, not both. Leave one out.", caller())
    if library is None and not (symbol is None and fails is None):
        raise Error("symbol= and fails= are about a library's function. Give library= too.", caller())
    dtypes, native, source = _dtypes(dtype, len(loops.terms)), None, None
    if library is not None:
        if dtypes is None:
            raise Error('a library doesn\'t tell its types. Give them, as in dtype="float64".', caller())
        native = _library_symbol(library, name if symbol is None else symbol, fails)
    if body is not None:
        source, dtypes = _body(body, name, loops, dtypes)
    routine = UserRoutine(name, signature, 0, 0, bool(threads), native, source)
    return UserOp(routine, loops, dtypes, cost, scratch)


@dataclass(frozen=True)
class _Loops:
    inputs: list[Term]
    outputs: list[Term]
    whole: frozenset[str]
    sizes: dict[str, int]

    @property
    def terms(self) -> list[Term]:
        return self.inputs + self.outputs

    @property
    def names(self) -> list[str]:
        return _loops_in(self.terms)

    @classmethod
    def of(cls, signature: str, whole: str, sizes: Mapping[str, int]) -> "_Loops":
        def refusal(problem: object) -> Error:
            return Error(f"{signature!r} is no signature for this op: {problem}.", caller())

        if not (isinstance(signature, str) and isinstance(whole, str) and isinstance(sizes, Mapping)):
            raise refusal('write it as in md.op("f", "bn->bk", whole="n", sizes={"k": 3})')
        try:
            inputs, outputs = parse_signature(signature)
        except ValueError as error:
            raise refusal(error) from None
        names, given = _loops_in(inputs + outputs), _loops_in(inputs)
        for each in (*loop_names(whole), *sizes):
            if each not in names or each == BATCH:
                raise refusal(f"it has no loop {each!r}. Check whole= and sizes=")
        if any(not isinstance(each, Integral) or each < 0 for each in sizes.values()):
            raise refusal("sizes= must hold integers from 0 up")
        if unknown := [each for each in names if each not in given and each not in sizes]:
            raise refusal(f'no input has "{unknown[0]}". Put it in one, or give its size in sizes=')
        if any(each.halo for term in outputs for each in term):
            raise refusal("an output can't have a halo. Put it on the inputs")
        if BATCH in names and any(each[0] == "d" and each[1:] for each in names):
            raise refusal('"d0", "d1" and so on are the loops of "...". Give yours other names')
        # Nothing would tell the function which part it has of a loop that no input has.
        wholes = frozenset([*loop_names(whole), *(each for each in names if each not in given)])
        for term in inputs + outputs:
            split = [each.loop for each in term if each.loop not in wholes]
            if repeated := [each for each in split if split.count(each) > 1]:
                raise refusal(f'an operand has "{repeated[0]}" twice. Put that loop in whole=')
        return cls(inputs, outputs, wholes, {name: int(size) for name, size in sizes.items()})

    def summed(self, output: Term) -> set[str]:
        """The loops that it lacks, whole or not."""
        return set(self.names) - set(_loops_in([output]))

    def bind(self, shapes: Sequence[Shape]) -> tuple[dict[str, int], list[Shape]]:
        """The size of each loop, with `...` as one, and the shapes of the outputs."""
        terms = [expanded(term, len(shape)) for term, shape in zip(self.inputs, shapes, strict=True)]
        batches = {
            tuple(size for dim, size in zip(full, shape, strict=True) if dim not in term)
            for term, full, shape in zip(self.inputs, terms, shapes, strict=True)
            if BATCH in _loops_in([term])
        }
        if len(batches) > 1:
            raise ValueError(f'"..." stands for the shapes {" and ".join(map(str, sorted(batches)))}')
        batch, found = batches.pop() if batches else (), loop_extents(terms, shapes)
        if wrong := [name for name, size in self.sizes.items() if found.setdefault(name, size) != size]:
            raise ValueError(f'"{wrong[0]}" is {found[wrong[0]]}, but sizes= says {self.sizes[wrong[0]]}')
        dims = {name: batch if name == BATCH else (found[name],) for name in self.names}
        outputs = [tuple(size for each in term for size in dims[each.loop]) for term in self.outputs]
        return {name: math.prod(each) for name, each in dims.items()}, outputs


def _loops_in(terms: Sequence[Term]) -> list[str]:
    return list(dict.fromkeys(each.loop for term in terms for each in term))


class UserOp:
    """What `md.op` gives. On plain arrays it runs at once, unsplit."""

    def __init__(
        self, routine: UserRoutine, loops: _Loops, dtypes: list[DType] | None, cost: Amount, scratch: Amount
    ) -> None:
        self._routine, self._loops, self._dtypes = routine, loops, dtypes
        self._cost, self._scratch = cost, scratch

    def __repr__(self) -> str:
        return f"<md.op {self._routine.label} {self._routine.signature!r}>"

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        name, wanted = self._routine.label, len(self._loops.inputs)
        if keywords:
            raise Error(
                f"{name} takes no {next(iter(keywords))}=. Pass the inputs in order, and use the result.",
                caller(),
            )
        if len(args) != wanted:
            raise Error(
                f'{name} takes an array for each input of "{self._routine.signature}", which is {wanted}, '
                f"but was given {len(args)}. Check the call.",
                caller(),
            )
        if active():
            return record(name, self._traced, args)
        if self._routine.body:
            return self._compiled(args)
        if not self._routine.native:
            raise without_code(name, caller())
        try:
            return self._native(self._routine.native, args)
        except (ValueError, TypeError, OverflowError) as error:
            raise Error(f"{name} fails: {error}. Check its operands.", caller()) from None

    def _traced(self, args: Sequence[Any]) -> Any:
        arrays = list(map(lift, args))
        examples = [x.dtype.type(0).item() if x.kind == "python" else x.dtype for x in arrays]
        dtypes = self._operand_types(examples)
        values = [
            cast(each if type(each) in PYTHON_NUMBERS else array, dtype).value()
            for each, array, dtype in zip(args, arrays, dtypes, strict=False)
        ]
        extents, shapes = self._loops.bind([tuple(map(int, each.shape)) for each in values])
        routine = replace(
            self._routine,
            cost=_amount("cost", self._cost, extents) * math.prod(extents.values()),
            scratch=math.ceil(_amount("scratch", self._scratch, extents)),
        )
        current().origins |= {DATA}  # Tracing never runs it.
        outputs = [
            zeros(shape, dtype) if self._loops.summed(term) else EmptyOp(shape, dtype)
            for term, shape, dtype in zip(self._loops.outputs, shapes, dtypes[len(values) :], strict=True)
        ]
        whole = "".join(sorted(self._loops.whole))
        return _returned(
            list(map(wrap_value, apply_routine(routine, routine.signature, values, outputs, whole)))
        )

    def _native(self, native: LibrarySymbol, args: Sequence[Any]) -> Any:
        if problem := next(filter(None, map(custom_semantics, args)), None):
            raise Error(f"{self._routine.label} was given {problem}.", caller())
        dtypes = self._operand_types([x if type(x) in PYTHON_NUMBERS else np.asarray(x).dtype for x in args])
        inputs = [np.require(each, dtype, ["C", "A", "E"]) for each, dtype in zip(args, dtypes, strict=False)]
        extents, shapes = self._loops.bind([each.shape for each in inputs])
        outputs: list[Array] = list(map(np.zeros, shapes, dtypes[len(inputs) :]))
        arguments = [*extents.values(), *(each.ctypes.data for each in inputs + outputs)]
        prototype = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_int64] * len(arguments))
        function = prototype(library_function(native.library, native.symbol, caller()))
        has_work = all(size for name, size in extents.items() if name not in self._loops.whole)
        if has_work and any(x.size for x in outputs) and function(*arguments) and native.failure is not None:
            raise Error(f"{self._routine.label} fails: {native.failure}", caller())
        return _returned([each if each.ndim else each[()] for each in outputs])

    def _compiled(self, args: Sequence[Any]) -> Any:
        args = [each if type(each) in PYTHON_NUMBERS else np.asanyarray(each) for each in args]
        if not under_launcher():
            return self._alone(*args)
        with self._alone.plan(*args).compile(_this_rank()) as executable:
            results = [each.gather() for each in executable.results(executable.place(*args))]
        return _returned([each if each.ndim else each[()] for each in results])

    @cached_property
    def _alone(self) -> JitFunction[..., Any]:
        return jit(Topology.uniform(1).mesh(x=1))(lambda *args: self(*args))

    def _operand_types(self, examples: Sequence[Any]) -> list[DType]:
        """The examples are the inputs' types, or Python numbers, which take any type of their kind."""
        loops = self._loops
        dtypes = self._dtypes or [
            *map(np.result_type, examples),
            *[np.result_type(*examples)] * len(loops.outputs),
        ]
        for at, (example, dtype) in enumerate(zip(examples, dtypes, strict=False)):
            if np.result_type(example, dtype) != dtype:
                given = np.result_type(example)
                raise TypeError(
                    f'input {at + 1} is {given}, which {dtype} can\'t hold without .astype("{dtype}")'
                )
        for term, dtype in zip(loops.outputs, dtypes[len(examples) :], strict=True):
            if dtype.kind == "b" and loops.summed(term) - loops.whole:
                raise TypeError("booleans can't be summed, so their output needs every loop that isn't whole")
        return dtypes


def _this_rank() -> Any:
    world()
    from mpi4py import MPI

    return MPI.COMM_SELF


def _returned(results: Sequence[Array | Traced]) -> Any:
    return tuple(results) if len(results) > 1 else results[0]


def _parameters(function: Callable[..., float]) -> list[str]:
    """Those that need a value."""
    try:
        return [name for name, x in inspect.signature(function).parameters.items() if x.default is x.empty]
    except ValueError:
        raise Error(f"{function!r} doesn't name its parameters. Call it in a lambda.", caller()) from None


def _check_amount(what: str, amount: Amount, loops: Sequence[str]) -> None:
    if not callable(amount):
        _amount(what, amount, {})
    elif odd := [each for each in _parameters(amount) if each not in loops]:
        raise Error(f'{what}= takes "{odd[0]}", which is no loop. {suggest(odd[0], loops)}', caller())


def _amount(what: str, amount: Amount, extents: Mapping[str, int]) -> float:
    value: object = amount
    if callable(amount):
        value = (
            amount(**{name: extents[name] for name in _parameters(amount)}) if all(extents.values()) else 0
        )
    if not isinstance(value, Real) or not 0 <= float(value) < 2**60:
        raise Error(f"{what}= gives {value!r}. Give a number from 0 up, or a function that does.", caller())
    return float(value)


def _dtypes(given: Any, count: int) -> list[DType] | None:
    if given is None:
        return None
    try:
        dtypes = list(map(np.dtype, given if isinstance(given, list | tuple) else [given] * count))
        for each in dtypes:
            element_type(each)
    except (TypeError, ValueError) as error:
        raise Error(f'{error}. Give dtype= a type such as "float64", or a list of them.', caller()) from None
    if len(dtypes) != count:
        raise Error(f"dtype= has {len(dtypes)} types. Give one for each of the {count} operands.", caller())
    return [each.newbyteorder("=") for each in dtypes]


def _library_symbol(library: str | PathLike[str], symbol: str, fails: str | None) -> LibrarySymbol:
    """It reads the library's table of symbols, and doesn't load it."""
    if not (isinstance(symbol, str) and symbol.isidentifier() and isinstance(fails, str | None)):
        raise Error("symbol= takes the name of a C function, and fails= a message. Give strings.", caller())
    path = Path(given := user_path(library))
    if given and "/" not in given and not path.exists():
        return LibrarySymbol(given, symbol, fails)
    if not path.is_file():
        raise Error("there is no such library. Check the path.", Location(given))
    try:
        table = run_tool(
            "llvm-nm", ["--dynamic", "--defined-only", "--portability", str(path.absolute())], ""
        )
    except ToolError:
        table = ""
    rows = [line.split() for line in table.splitlines()]
    functions = [name.partition("@")[0] for name, kind, *_ in rows if kind in "TWi"]
    if not functions:
        raise Error("this is no shared library with functions. Build it with -shared -fPIC.", Location(given))
    if symbol not in functions:
        raise missing_symbol(given, symbol, suggest(symbol, functions), caller())
    return LibrarySymbol(str(path.absolute()), symbol, fails)


def _body(
    given: str | PathLike[str], name: str, loops: _Loops, dtypes: list[DType] | None
) -> tuple[MlirBody, list[DType]]:
    from meshdsl.frontends.mlir.op_bodies import load_body  # An op in a library needs no MLIR to be traced.

    body, elements = load_body(given, name, list(map(len, loops.terms)), len(loops.inputs))
    if dtypes and list(map(element_type, dtypes)) != elements:
        raise Error(
            f"the body's types are {', '.join(elements)}. Make dtype= agree, or leave it out.", caller()
        )
    return body, dtypes or [DTYPES[each] for each in elements]
