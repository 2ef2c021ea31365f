"""Lift the weights of an opaque function, which are kept outside its IR, to arguments."""

from mlir import ir

from meshdsl.errors import Error
from meshdsl.frontends.mlir.reading.attributes import resource_key
from meshdsl.frontends.mlir.source import SourceModule
from meshdsl.graph.ir import Argument, NamedValue
from meshdsl.graph.kernels import Tensor
from meshdsl.graph.statements import Buffer
from meshdsl.mlir.traversal import operations


def lift_parameters(module: SourceModule, reason: str) -> tuple[list[Argument], list[NamedValue]]:
    """The arguments that it adds to the entry function, and their names. `reason` says why it is opaque."""
    entry, every = module.entry, list(operations(module.module.operation))
    block, inside = entry.regions[0].blocks[0], set(operations(entry))
    is_called = any(
        op.name == "func.call" and module.symbols[op.attributes["callee"].value] == entry for op in every
    )
    found: dict[str, tuple[Buffer, ir.Value]] = {}
    names = []
    for op in every if module.parameters else ():
        if (key := _key(op)) not in module.parameters:
            continue
        if is_called or op not in inside:
            raise Error(
                f'"{key}" is kept outside the IR, and can\'t reach this function, as {reason}. '
                "Pass it as an argument.",
                module.location(op),
            )
        name, location, type = module.name(op.result), module.location(op), op.result.type
        if key not in found:
            buffer = Buffer.of_shape(name, tuple(type.shape), str(type.element_type), location)
            found[key] = buffer, block.add_argument(type, op.location)
        names.append(NamedValue(name, location, found[key][0]))
        op.result.replace_all_uses_with(found[key][1])
        op.erase()
    results = entry.attributes["function_type"].value.results
    entry.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(block.arguments.types, results))
    if found and "arg_attrs" in entry.attributes:
        blanks = [ir.DictAttr.get({})] * len(found)
        entry.attributes["arg_attrs"] = ir.ArrayAttr.get([*entry.attributes["arg_attrs"], *blanks])
    lifted = [Argument(Tensor(buffer), data=module.parameters[key]) for key, (buffer, _) in found.items()]
    return lifted, names


def _key(op: ir.Operation) -> str:
    values = [op.attributes[name] for name in ("value", "initial_value") if name in op.attributes]
    may_be_resource = values and not isinstance(values[0], ir.DenseElementsAttr)
    return resource_key(values[0]).strip('"') if may_be_resource else ""
