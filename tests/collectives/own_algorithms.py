"""Algorithms as users write them."""

import random
from itertools import pairwise

import networkx as nx

import meshdsl as md


class TourRing(md.Algorithm):
    def applies(self, exchange):
        return exchange.kind == "all_reduce"

    def rounds(self, exchange):
        tour = nx.approximation.greedy_tsp(exchange.rank_graph)
        n = len(exchange.ranks)
        for step in range(2 * (n - 1)):
            yield [
                md.Send(source, target, piece.split(n)[(at - step) % n], combines=step < n - 1)
                for at, (source, target) in enumerate(pairwise(tour))
                for piece in exchange.pieces
            ]


class Hub(md.Algorithm):
    """Any exchange, through one rank that need not take part in it."""

    def __init__(self, hub=0):
        self.hub = hub

    def rounds(self, exchange):
        first, others, last = [], [], []
        for elements, holders, receivers in exchange.pieces:
            senders = [] if self.hub in holders and not exchange.reduces else [*holders]
            if self.hub not in holders:
                first.append((senders.pop(0), self.hub, elements))
            others += [(x, self.hub, elements, True) for x in senders if exchange.reduces and x != self.hub]
            last += [(self.hub, rank, elements) for rank in receivers if rank != self.hub]
        return first, others, last


class Wandering(md.Algorithm):
    """Each part of each piece takes a random walk from a random round on, so that rounds are mixed."""

    def __init__(self, seed):
        self.random = random.Random(seed)

    def rounds(self, exchange):
        rounds = [[] for _ in range(3 + 3 * len(exchange.nodes))]
        for piece in exchange.pieces:
            for part in piece.split(self.random.randint(1, 3)):
                hops = self.hops(exchange, piece)
                for at, (source, target, combines) in enumerate(hops, self.random.randrange(3)):
                    rounds[at].append((source, target, part, combines))
        return rounds

    def hops(self, exchange, piece):
        def shuffled(ranks):
            return self.random.sample(sorted(ranks), len(ranks))

        holders = shuffled(piece.holders)
        relays = range(len(exchange.nodes)) if exchange.reduces else exchange.ranks
        idle = shuffled({*relays} - {*holders, *piece.receivers})[:1]
        yield from ((*pair, True) for pair in pairwise(holders) if exchange.reduces)
        onward = [holders[-1], *idle, *shuffled({*piece.receivers} - {holders[-1]})]
        yield from ((*pair, False) for pair in pairwise(onward))


class Given(md.Algorithm):
    def __init__(self, *rounds):
        self.given = rounds

    def rounds(self, exchange):
        return self.given
