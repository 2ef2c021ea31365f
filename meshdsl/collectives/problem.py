"""What an algorithm is given: a spec on a network, decomposed into rooted pieces."""

from functools import cached_property

from meshdsl.collectives.kinds import classify
from meshdsl.collectives.patterns import rank_trees
from meshdsl.collectives.rooted_pieces import decompose
from meshdsl.collectives.spec import CommSpec
from meshdsl.topology.network import Network

MOST_PAIRS = 256**2
"""A table of more pairs of ranks takes too long to build."""


class CommProblem:
    """First `reduced` are reduced to their roots, and then `broadcast` are sent out from theirs.

    Its other attributes are the facts by which algorithms say whether they are worth pricing.
    """

    def __init__(self, network: Network, spec: CommSpec) -> None:
        self.network, self.spec = network, spec
        self.reduced, self.broadcast = decompose(network, spec)
        self.kind = classify(self.reduced, self.broadcast)
        both = [pieces for pieces in (self.reduced, self.broadcast) if pieces]
        self.groups = {group for pieces in both for group in pieces.groups}
        self.is_dense = all(pieces.is_dense for pieces in both)
        self.has_few_pairs = sum(len(group) ** 2 for group in self.groups) <= MOST_PAIRS
        self.nbytes = spec.itemsize * max((pieces.largest_group_size for pieces in both), default=0)
        """Of the group that exchanges most."""

    @cached_property
    def hierarchies(self) -> list[rank_trees.RankTree]:
        return [rank_trees.hierarchy(self.network, group) for group in self.groups]

    @cached_property
    def has_levels(self) -> bool:
        """Whether some group spans several levels of the network, such as hosts and racks."""
        return max(map(rank_trees.height, self.hierarchies)) > 1
