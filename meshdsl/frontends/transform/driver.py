"""From a source and a user's script to the transformed source, with the same names and lines."""

from dataclasses import replace

from mlir import ir

from meshdsl.errors import Error, Location
from meshdsl.frontends.mlir.locations import LOCATED, TRANSFORMED, UNORDERED_SUMS
from meshdsl.frontends.mlir.preverify import preverified
from meshdsl.frontends.mlir.sharding_attributes import protect_shardings
from meshdsl.frontends.mlir.source import ParsedSource, Source
from meshdsl.frontends.transform.accumulators import refuse_restarted_reductions
from meshdsl.frontends.transform.interpreter import apply_script
from meshdsl.frontends.transform.labels import add_labels, remove_labels
from meshdsl.frontends.transform.naming import restore_names
from meshdsl.frontends.transform.provenance import Provenance
from meshdsl.frontends.transform.raising import raise_to_linalg
from meshdsl.mlir.build import mark
from meshdsl.mlir.context import mlir_context
from meshdsl.mlir.transform_scripts import TransformScript
from meshdsl.mlir.traversal import nested


def transformed(source: Source, entry: str, script: TransformScript) -> Source:
    with mlir_context():
        parsed = ParsedSource(source)
        before = parsed.module.operation
        for op in nested(before):
            protect_shardings(op)
        # A framework's ops are meshdsl's choice. A user's own MLIR stays as they wrote it.
        raised = raise_to_linalg(parsed) if UNORDERED_SUMS in before.attributes else {}
        provenance = Provenance(parsed, raised)
        signature = _signature(before, entry)
        bytecode = apply_script(script, before, add_labels(before, provenance))
    with mlir_context():  # In the same context, the parser would rename the constants' resources.
        module = ir.Module.parse(bytecode)
        after = module.operation
        if _signature(after, entry) != signature:
            raise Error(
                f'this script removes "{entry}", or changes its arguments or results. Keep them as they are.',
                Location(script.file),
            )
        refuse_restarted_reductions(after, provenance, Location(script.file))
        remove_labels(after)
        restore_names(after, provenance)
        for name in (LOCATED, TRANSFORMED):
            mark(after, name)
        # Only the generic form has locations, and so names, for the variables of loops.
        text = after.get_asm(enable_debug_info=True, print_generic_op_form=True)
    return preverified(replace(source, text=text, entry=entry))


def _signature(module: ir.Operation, entry: str) -> list[str]:
    functions = nested(module, "func.func")
    return [
        str(op.attributes["function_type"]) for op in functions if op.attributes["sym_name"].value == entry
    ]
