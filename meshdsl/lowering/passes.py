"""The registry of meshdsl's lowering passes, by the names that a lowering script uses for them."""

from collections.abc import Callable

from mlir import ir

from meshdsl.lowering.buffers.dense_arguments import pack_windows
from meshdsl.lowering.buffers.double_buffering import double_buffer
from meshdsl.lowering.buffers.hoisting import hoist_rank_values, hoist_temporaries
from meshdsl.lowering.buffers.rotation import rotate_buffers
from meshdsl.lowering.buffers.scratch_hoisting import hoist_exchange_scratch
from meshdsl.lowering.kernels import dispatch
from meshdsl.lowering.kernels.nests import lower_nests
from meshdsl.lowering.kernels.strip_mining import fuse_in_strips
from meshdsl.lowering.kernels.tiled_sums import widen_tiled_sums
from meshdsl.lowering.products.driver import lower_products
from meshdsl.lowering.products.term_splitting import separate_products
from meshdsl.lowering.rtlib.linking import entry_function
from meshdsl.lowering.stencils.row_vectorisation import align_stencils
from meshdsl.lowering.stencils.skewing import skew_sweeps
from meshdsl.lowering.tensors import destinations, segments, yielded_tensors
from meshdsl.lowering.tensors.dead_results import drop_unread_results
from meshdsl.lowering.tensors.fusion import fuse_elementwise
from meshdsl.lowering.tensors.insertions import chain_insertions
from meshdsl.lowering.tensors.loop_carried_in_place import carry_in_place
from meshdsl.lowering.tensors.matmul_epilogue import group_with_products
from meshdsl.lowering.tensors.reshapes import fold_reshapes
from meshdsl.lowering.tensors.sum_simplification import simplify_sums
from meshdsl.lowering.threads.parallel_kernels import parallelise_kernels
from meshdsl.lowering.threads.parallel_loops import allow_threads, parallelise_nests
from meshdsl.lowering.threads.progress_thread import allow_overlap

Pass = Callable[[ir.Operation], None]
"""Rewrites a module in place."""


def _on_entry(rewrite: Pass) -> Pass:
    return lambda module: rewrite(entry_function(module))


ON_TENSORS: dict[str, Pass] = {
    "allow_threads": allow_threads,
    "hoist_rank_values": _on_entry(hoist_rank_values),
    "chain_insertions": chain_insertions,
    "fold_reshapes": _on_entry(fold_reshapes),
    "separate_yielded_tensors": yielded_tensors.separate_yielded_tensors,
    "separate_fresh_tensors": destinations.separate_fresh_tensors,
    "delay_insertions": destinations.delay_insertions,
    "drop_unread_results": drop_unread_results,
    "simplify_sums": simplify_sums,
    "fuse_elementwise": fuse_elementwise,
    "gather_around_products": group_with_products,
    "overwrite_dead_inputs": destinations.overwrite_dead_inputs,
    "carry_in_place": carry_in_place,
    "write_results_in_place": destinations.write_results_in_place,
    "outline_segments": segments.outline_segments,
}

ON_BUFFERS: dict[str, Pass] = {
    "inline_segments": segments.inline_segments,
    "pack_windows": pack_windows,
    "allow_overlap": allow_overlap,
    "skew_sweeps": _on_entry(skew_sweeps),
    "double_buffer": _on_entry(double_buffer),
    "rotate_names": _on_entry(rotate_buffers),
    "hoist_temporaries": hoist_temporaries,
    "lend_scratch": hoist_exchange_scratch,
}

ON_KERNELS: dict[str, Pass] = {
    "share_nests": parallelise_nests,
    "share_kernels": parallelise_kernels,
    "carry_tiled_sums": widen_tiled_sums,
    "fuse_in_strips": fuse_in_strips,
    "lower_nests": lower_nests,
    "separate_products": separate_products,
    "lower_copies": dispatch.lower_copies,
    "lower_products": lower_products,
    "lower_to_blas": dispatch.lower_to_blas,
    "align_stencils": align_stencils,
    "vectorise": dispatch.vectorise,
}
"""These need buffers too. They replace linalg ops, so `stages.bufferize` stops before the first of them."""

PASSES = ON_TENSORS | ON_BUFFERS | ON_KERNELS
