"""Whatever they are given, the readers give a result or an `md.Error`."""

import contextlib
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

import meshdsl as md
from meshdsl.frontends.mlir import old_mesh, shardy
from meshdsl.frontends.mlir.source import Source
from tests.fuzzing import fuzz, mutations
from tests.harness import mesh_of
from tests.notations.test_forms import LLVM_19, LLVM_21, SHARDY

MESH = mesh_of(x=2, y=2)
SEEDS = {
    "from_hlo": [
        "{devices=[2,1,2]<=[2,2]T(1,0) last_tile_dim_replicate}",
        '{devices=[2,2]0,1,3,2 last_tile_dims={replicated} metadata={op_name="a"}}',
        "{{maximal device=1}, {replicated}, {devices=[4]<=[4]}}",
        "{mesh['x'=2,'y'=2], device_ids=([2,2]T(1,0)), [{'x'}, {?}], replicated={'y'}}",
        "{{maximal_mesh[device_id=3]}, {mesh['a'=4], [{'a':(2)2}]}, {devices=[4]3,2,1,0 shard_as 1}}",
    ],
    "from_shardy": [
        'sdy.mesh @m = <["x"=2, "y"=2], device_ids=[3, 2, 1, 0]> #sdy.sharding<@m, [{"x"}, {"y", ?}p1]>',
        '#sdy.sharding_per_value<[<mesh<["x"=4]>, [{"x":(2)2}], replicated={"x":(1)2}>]>',
        "<mesh<[], device_ids=[1]>, [{?}]>",
    ],
    "from_partition_spec": ["PartitionSpec('x', None)", "P(('y', 'x'), UNCONSTRAINED)"],
    "from_dtensor": ["[Shard(0), Replicate()]", "(Shard(dim=-1), S(1))"],
}
SHAPES = st.none() | st.lists(st.sampled_from([0, 1, 5, 2**61]), max_size=3)
FUZZ = fuzz(300)


def imports(importer, what, mesh, shape):
    try:
        found = getattr(md.Sharding, importer)(what, mesh, shape)
    except md.Error:
        return ()
    return found if isinstance(found, tuple) else (found,)


def owners(sharding):
    return [box if all(box) else None for box in sharding.boxes]


def read_back(sharding, notation):
    """An export may be refused, but what it writes must be read, and must mean the same. Says if it wrote."""
    try:
        text = getattr(sharding, f"to_{notation}")()
    except md.Error:
        return False
    reader = getattr(md.Sharding, f"from_{notation}")
    if isinstance(sharding, md.Sharding):
        mesh = mesh_of(x=len(sharding.boxes)) if len(sharding.boxes) <= 64 else None
        assert owners(reader(text, mesh, sharding.shape)) == owners(sharding)
    else:
        assert getattr(reader(text), f"to_{notation}")() == text
    return True


@pytest.mark.slow
@pytest.mark.parametrize("importer", SEEDS)
def test_notations(importer):
    junk = st.recursive(st.none() | st.integers() | st.text("xy", max_size=2), st.lists, max_leaves=4)
    written = Counter()

    @FUZZ
    @given(mutations(SEEDS[importer]) | junk, st.sampled_from([None, MESH]), SHAPES)
    def round_trips(what, mesh, shape):
        for sharding in imports(importer, what, mesh, shape):
            with contextlib.suppress(md.Error):
                MESH.shard("a", sharding)
            written.update(each for each in ("hlo", "shardy") if read_back(sharding, each))

    round_trips()
    assert min(written["hlo"], written["shardy"]) >= 5


@FUZZ
@given(mutations([LLVM_19, LLVM_21, SHARDY]))
def test_respelling_keeps_the_number_of_lines(text):
    try:
        respelt = old_mesh.convert(shardy.convert(Source(text, "f")))
    except md.Error:
        assert text not in (LLVM_19, LLVM_21, SHARDY)
    else:
        assert respelt.text.count("\n") == text.count("\n")
