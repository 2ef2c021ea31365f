"""What ranks need and fetch, against sets of elements."""

from itertools import product

import numpy as np
import pytest

import meshdsl as md
from meshdsl.graph.kernels import Subscript
from meshdsl.sharding.boxes import Boxes, uncovered
from meshdsl.spmd.resharding import fetching
from meshdsl.spmd.stencil_accesses import joined
from tests.harness import mesh_of
from tests.plans.programs import mlp


def offsets(accesses):
    return {
        (tuple(x.terms for x in access), point)
        for access in accesses
        for point in product(*(range(x.low, x.high + 1) for x in access))
    }


def test_joined_accesses_reach_the_same_elements():
    random = np.random.default_rng(0)
    for _ in range(100):
        points = random.integers(-2, 3, (random.integers(1, 30), 2)).tolist()
        accesses = tuple(
            tuple(Subscript(((dim, 1 + (random.random() < 0.1)),), at, at) for dim, at in enumerate(point))
            for point in points
        )
        assert offsets(joined(accesses)) == offsets(accesses)
    square = tuple(
        tuple(Subscript(((dim, 1),), at, at) for dim, at in enumerate(x)) for x in np.ndindex(7, 7)
    )
    assert len(joined(square)) == 2


@pytest.mark.parametrize("dims", [("x", "y"), ("y", None), (None, None)])
def test_each_lacking_element_arrives_once_from_its_owners(dims):
    mesh, random = mesh_of(x=2, y=3), np.random.default_rng(1)
    sharding = md.plan(mlp(7, 8, 2, 2), mesh, mesh.shard("x", *dims)).sharding("x")
    for _ in range(20):
        wanted = [Boxes(*random.integers(-3, 10, (2, 6, 2))) for _ in range(3)]
        found = fetching(sharding, uncovered(wanted, [sharding.owned]), 4)
        for rank in range(6):
            lacks = {x for part in wanted for x in product(*part[rank])} - {*product(*sharding.owned[rank])}
            landings = [each for each in (*found.arrivals, *found.copies) if rank in each.ranks]
            assert sorted(x for each in landings for x in product(*each.place)) == sorted(lacks)
        for piece, box in zip(found.spec.pieces, found.boxes, strict=True):
            assert all({*product(*box)} <= {*product(*sharding.owned[rank])} for rank in piece.holders)
            assert piece.receivers == tuple(
                sorted({r for x in found.arrivals if x.box == box for r in x.ranks})
            )
