"""Define the functions and constant tables of the payload module, under unique names."""

from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from itertools import count

from mlir import ir
from mlir.dialects import func, memref

from meshdsl.emit.rank_tables import GRID, table
from meshdsl.mlir.build import identifier, inside
from meshdsl.mlir.indices import DYNAMIC
from meshdsl.mlir.rewrite import set_signature
from meshdsl.support.element_types import Integers


def unique_name(name: str, taken: Container[str]) -> str:
    stem = name = identifier(name)
    suffixes = count(2)
    while name in taken:
        name = f"{stem}.{next(suffixes)}"
    return name


class ModuleBuilder:
    def __init__(self, module: ir.Module) -> None:
        self.module = module
        self._taken = {GRID}
        self.exchanges = count()
        self.shared: dict[object, EmittedFunction] = {}
        """Functions that many steps call, by what they are specialised to."""

    def unique(self, name: str) -> str:
        self._taken.add(name := unique_name(name, self._taken))
        return name

    @contextmanager
    def define(
        self,
        name: str,
        types: Sequence[ir.Type],
        names: Sequence[str] = (),
        inline: bool = True,
        public: bool = False,
    ) -> Iterator["EmittedFunction"]:
        with ir.InsertionPoint(self.module.body), ir.Location.unknown():
            visibility = None if public else "private"
            definition = func.FuncOp(self.unique(name), (list(types), []), visibility=visibility)
        definition.no_inline = not inline
        with inside(definition.add_entry_block(), names) as arguments:
            yield (function := EmittedFunction(definition.operation, arguments))
            func.ReturnOp(function.results)
        set_signature(definition, types, [result.type for result in function.results])

    def constant(self, name: str, values: Integers) -> ir.Value:
        """Defines a global table, and returns it as a memref with a dynamic number of rows."""
        type, name = ir.MemRefType.get(values.shape, ir.IndexType.get()), self.unique(name)
        with ir.InsertionPoint(self.module.body):
            memref.global_(name, type, sym_visibility="private", initial_value=table(values), constant=True)
        rows = ir.MemRefType.get([DYNAMIC, values.shape[1]], type.element_type)
        return memref.cast(rows, memref.get_global(type, name))


class EmittedFunction:
    """A function of the payload. While it is being defined, set `results` to what it returns."""

    def __init__(self, definition: ir.Operation, arguments: list[ir.Value]) -> None:
        self.definition = definition
        self.arguments = arguments
        self.results: Sequence[ir.Value] = ()

    @property
    def symbol(self) -> ir.Attribute:
        return ir.FlatSymbolRefAttr.get(self.definition.attributes["sym_name"].value)

    def call(self, operands: Sequence[ir.Value]) -> ir.Operation:
        return func.CallOp([result.type for result in self.results], self.symbol, list(operands)).operation
