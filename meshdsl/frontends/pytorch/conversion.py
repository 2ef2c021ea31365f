"""The steps from a module to a source."""

from collections.abc import Callable, Mapping, Sequence

from torch.jit import ScriptModule

from meshdsl.errors import Error, caller
from meshdsl.frontends.mlir.source import Source
from meshdsl.frontends.pytorch.calls import Call
from meshdsl.frontends.pytorch.checkpoints import Weights, parameter_arrays
from meshdsl.frontends.pytorch.exporting import export
from meshdsl.frontends.pytorch.folding import fold_constants, merge_repeats, skip_copies
from meshdsl.frontends.pytorch.indexing import index_by_slices
from meshdsl.frontends.pytorch.labelling import labelled
from meshdsl.frontends.pytorch.linalg import as_linalg
from meshdsl.frontends.pytorch.naming import name_values


def source_of(
    module: Callable[..., object], args: Sequence[object], kwargs: Mapping[str, object], weights: Weights
) -> Source:
    if not callable(module) or isinstance(module, type):
        raise Error(
            f"from_torch() was given {module!r:.60}. Give it a torch.nn.Module, and example arguments.",
            caller(),
        )
    if isinstance(module, ScriptModule):
        raise Error(
            "a TorchScript module can't be exported. Give the module that it was made from.", caller()
        )
    model = export(Call(module, args, kwargs))
    name_values(model)
    skip_copies(model)
    fold_constants(model)
    merge_repeats(model)
    index_by_slices(model)
    parameters = parameter_arrays(model, weights)
    nodes = list(model.graph.nodes)
    text = labelled(as_linalg(model, nodes), model, nodes, parameters)
    return Source(text, model.location.file, parameters=parameters)
