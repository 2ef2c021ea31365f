"""Define the functions of the payload module, under unique names."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count

from mlir import ir
from mlir.dialects import func

from meshdsl.emit.rank_tables import sharing_look_ups
from meshdsl.mlir.attributes import EXCHANGE, GRID, WRITE_OUTPUT
from meshdsl.mlir.build import inside, unique_name
from meshdsl.mlir.rewrite import set_signature
from meshdsl.mlir.traversal import nested, operations


class ModuleBuilder:
    def __init__(self, module: ir.Module) -> None:
        self.module = module
        self._taken = {GRID, WRITE_OUTPUT}
        self._suffixes: dict[str, Iterator[int]] = defaultdict(lambda: count(2))
        self._exchanges, self.outputs = count(), count()
        self.shared: dict[object, EmittedFunction] = {}
        """Functions that many steps call, by what they are specialised to."""
        self.kept_blocks: dict[object, int] = {}
        """The number of each block of memory that the runtime keeps between steps and calls."""

    def unique(self, name: str) -> str:
        self._taken.add(name := unique_name(name, self._taken, self._suffixes[name]))
        return name

    def number_exchange(self, function: "EmittedFunction") -> None:
        """Marks it as the next of the plan's exchanges, by which profiles find it."""
        function.definition.attributes[EXCHANGE] = ir.Attribute.parse(str(next(self._exchanges)))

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
        with inside(definition.add_entry_block(), names) as arguments, sharing_look_ups():
            yield (function := EmittedFunction(definition.operation, arguments))
            func.ReturnOp(function.results)
        set_signature(definition, types, [result.type for result in function.results])

    @contextmanager
    def helper(
        self, role: str, name: str, types: Sequence[ir.Type], names: Sequence[str] = ()
    ) -> Iterator["EmittedFunction"]:
        """A function that the script calls. It pairs the helpers of one role with their ops, in order."""
        with self.define(name, types, names) as function:
            function.definition.attributes["meshdsl.helper"] = ir.StringAttr.get(role)
            yield function

    def import_source(self, source: ir.Module, entry: str) -> ir.Operation:
        """Clones the source's functions and globals under unique names, and returns its entry function."""
        for op in nested(source.operation, "memref.dealloc"):  # Lowering frees every buffer itself.
            op.erase()
        symbols = {
            each.attributes["sym_name"].value: each
            for each in operations(source.operation)
            if each.name in ("func.func", "memref.global")
        }
        for name, symbol in symbols.items():
            new_name = self.unique(f"source.{name}")
            ir.SymbolTable.replace_all_symbol_uses(name, new_name, symbol.parent)
            ir.SymbolTable.set_symbol_name(symbol, new_name)
            symbol.attributes["sym_visibility"] = ir.StringAttr.get("private")
        with ir.InsertionPoint(self.module.body):
            clones = {name: symbol.clone().operation for name, symbol in symbols.items()}
        return clones[entry]


class EmittedFunction:
    """A function of the payload. While it is being defined, set `results` to what it returns."""

    def __init__(self, definition: ir.Operation, arguments: list[ir.Value]) -> None:
        self.definition = definition
        self.arguments = arguments
        self.results: Sequence[ir.Value] = ()

    @property
    def symbol(self) -> ir.Attribute:
        return ir.FlatSymbolRefAttr.get(self.definition.attributes["sym_name"].value)

    def mark_accesses(self, accesses: Sequence[str]) -> None:
        """Tells bufferization what the function does to each argument through its buffer."""
        marks = [ir.DictAttr.get({"bufferization.access": ir.StringAttr.get(each)}) for each in accesses]
        self.definition.attributes["arg_attrs"] = ir.ArrayAttr.get(marks)

    def call(self, operands: Sequence[ir.Value]) -> ir.Operation:
        return func.CallOp([result.type for result in self.results], self.symbol, list(operands)).operation
