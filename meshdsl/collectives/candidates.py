"""Which algorithms are worth pricing for a task. Any other can still be forced."""

import numpy as np

from meshdsl.collectives.algorithms import hierarchies
from meshdsl.collectives.rooted_segments import Task
from meshdsl.topology.network import Network

# In order of preference, where two send as many bytes in as many rounds and take as long.
_BY_KIND = {
    "all_reduce": ["recursive_doubling", "halving_doubling", "hierarchical", "ring", "direct", "tree"],
    "reduce_scatter": ["direct", "halving_doubling", "hierarchical", "ring", "pairwise", "bruck"],
    "all_gather": ["direct", "recursive_doubling", "hierarchical", "ring", "pairwise", "bruck"],
    "all_to_all": ["direct", "pairwise", "bruck"],
    "broadcast": ["direct", "tree", "scatter_all_gather", "hierarchical"],
    "reduce": ["direct", "tree", "scatter_all_gather", "hierarchical"],
    "scatter": ["direct", "tree"],
    "gather": ["direct", "tree"],
    "reshard": ["direct", "tree"],
}
_ROOTED = ("broadcast", "reduce")
_PIPELINE_BYTES = 2**20
_MOST_PAIRS = 256**2
_MOST_RANKS_TO_SYNTHESISE = 64


def candidates(network: Network, task: Task, kind: str) -> list[str]:
    groups = {group for lots in task.phases for group in lots.groups}
    dense = all(lots.is_dense for lots in task.phases)
    few_pairs = sum(len(group) ** 2 for group in groups) <= _MOST_PAIRS
    can_relay = kind == "all_reduce" or any(len(group) > 2 for group in groups)
    # To relay a sparse demand takes a table of all pairs.
    if not can_relay or not (dense or few_pairs):
        return ["direct"]

    trees = [hierarchies.hierarchy(network, group) for group in groups]
    has_levels = max(map(hierarchies.height, trees)) > 1
    elements = max(np.bincount(lots.group_of_lot, lots.sizes).max() for lots in task.phases)
    pipelines = dense and few_pairs and elements * task.itemsize >= _PIPELINE_BYTES
    spans_nodes = any(len({network.nodes[rank] for rank in group}) > 2 for group in groups)
    extras = {
        "hierarchical_direct": has_levels and max(map(hierarchies.width, trees)) ** 2 <= _MOST_PAIRS,
        "hierarchical_doubling": has_levels and dense and kind not in _ROOTED,
        "pipelined_ring": pipelines and kind in _ROOTED,
        "pipelined_hierarchical": pipelines and has_levels,
        "synthesised": pipelines and spans_nodes and sum(map(len, groups)) <= _MOST_RANKS_TO_SYNTHESISE,
    }
    too_wide = () if few_pairs or kind in _ROOTED else ("direct", "pairwise")
    usual = [name for name in _BY_KIND[kind] if name not in too_wide]
    return usual + [name for name, worthwhile in extras.items() if worthwhile]
