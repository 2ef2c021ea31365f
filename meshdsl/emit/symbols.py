"""The functions and tables of the module that is being written."""

from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from itertools import count

from mlir import ir

from meshdsl.emit.builders import GRID, identifier, op, region, table, units
from meshdsl.support.element_types import Integers


def unique_name(name: str, taken: Container[str]) -> str:
    stem = name = identifier(name)
    suffixes = count(2)
    while name in taken:
        name = f"{stem}.{next(suffixes)}"
    return name


class Functions:
    def __init__(self, module: ir.Module) -> None:
        self.module = module
        self._taken = {GRID}
        self.exchanges = count()
        self.shared: dict[object, Function] = {}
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
    ) -> Iterator["Function"]:
        attributes = {
            "sym_name": ir.StringAttr.get(self.unique(name)),
            **({} if inline else units("no_inline")),
        }
        attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(list(types), []))
        if not public:
            attributes["sym_visibility"] = ir.StringAttr.get("private")
        with ir.InsertionPoint(self.module.body), ir.Location.unknown():
            definition = op("func.func", attributes=attributes, regions=1)
        with region(definition, 0, types, names) as arguments:
            yield (function := Function(definition, arguments))
            op("func.return", function.results)
        signature = ir.FunctionType.get(list(types), [result.type for result in function.results])
        definition.attributes["function_type"] = ir.TypeAttr.get(signature)

    def constant(self, name: str, values: Integers) -> ir.Value:
        """A table in the module's memory, with its rows uncounted."""
        type, name = ir.MemRefType.get(values.shape, ir.IndexType.get()), self.unique(name)
        attributes = {
            "sym_name": ir.StringAttr.get(name),
            "sym_visibility": ir.StringAttr.get("private"),
            "type": ir.TypeAttr.get(type),
            "initial_value": table(values),
        }
        with ir.InsertionPoint(self.module.body):
            op("memref.global", attributes=attributes | units("constant"))
        rows = op("memref.get_global", (), [type], {"name": ir.FlatSymbolRefAttr.get(name)}).result
        return op("memref.cast", [rows], [ir.Type.parse(f"memref<?x{values.shape[1]}xindex>")]).result


class Function:
    """While it is being defined, set `results` to what it returns."""

    def __init__(self, definition: ir.Operation, arguments: list[ir.Value]) -> None:
        self.definition = definition
        self.arguments = arguments
        self.results: Sequence[ir.Value] = ()

    @property
    def symbol(self) -> ir.Attribute:
        return ir.FlatSymbolRefAttr.get(self.definition.attributes["sym_name"].value)

    def call(self, operands: Sequence[ir.Value]) -> ir.Operation:
        return op("func.call", operands, [result.type for result in self.results], {"callee": self.symbol})
