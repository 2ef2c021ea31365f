"""How exchanges are carried out: in steps that suit the caches, without needless packing or allocation."""

import re

import numpy as np
import pytest

import meshdsl as md
from benchmarks.all_reduce import repeated_sum
from benchmarks.programs import sum_of_rows
from meshdsl.collectives.segmentation import CHUNK_BYTES
from meshdsl.lowering.stages import bufferize
from tests.harness import TIME_LIMIT, check_plan, mesh_of
from tests.lowering.stencils import programs
from tests.sequential import run_sequential


def functions(plan):
    text = bufferize(plan.spmd_ir, plan.job.entry, script=plan.lowering_ir)
    return {re.search(r"@([\w.]+)", each)[1]: each for each in text.split("func.func")[1:]}


def scratch_sizes(plan):
    return [int(size) for size in re.findall(r"memref\.alloc\(\).*memref<(\d+)xf32>", plan.spmd_ir)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ranks", "algorithm", "count"),
    [
        (2, "recursive_doubling", 2_001),
        (3, "recursive_doubling", 700_001),
        (4, "recursive_doubling", 300_001),
        (3, "ring", 1_700_003),
        (4, "halving_doubling", 1_100_001),
    ],
)
def test_an_all_reduce_in_parts_sends_the_bytes_that_were_priced(ranks, algorithm, count):
    mesh = mesh_of(x=ranks)
    plan = sum_of_rows(mesh, count, mesh.force(algorithm))
    x = np.random.default_rng(0).integers(-99, 99, (ranks, count)).astype(np.float32)
    np.testing.assert_array_equal(plan.run(x, timeout=TIME_LIMIT), x.sum(axis=0))
    assert plan.profile(x, repeats=1, timeout=TIME_LIMIT).steps[0].measured_bytes == plan.cost.bytes_sent


def test_only_within_a_host_is_a_large_sum_cut_into_segments():
    nodes = "nodes: [{name: 'n[0-1]', compute: 1 GFLOP/s, memory: 1 GiB}]"
    apart = md.Topology.parse(f"{nodes}\nlinks: [{{between: [n0, n1], bandwidth: 1 GB/s, latency: 1 ms}}]")
    for mesh, expected in ((mesh_of(x=2), CHUNK_BYTES // 8), (apart.mesh(x=2), 2**22)):
        assert scratch_sizes(sum_of_rows(mesh, 2**22, mesh.force("recursive_doubling"))) == [expected]


def stencil(*dims):
    text, mesh = programs(13)["for, one array"], mesh_of(x=3)
    program = md.Program.parse(text)
    return text, md.plan(program, mesh, *(mesh.shard(x, *dims) for x in (program.args[1], *program.results)))


def allocating_exchanges_in_loops(plan):
    bodies = functions(plan)
    called = re.findall(r"^ {6,}(?:func\.)?call @([\w.]+)", bodies["meshdsl_entry"], re.MULTILINE)
    assert any("meshdsl.exchange" in bodies[name] for name in called)
    return [name for name in called if "memref.alloc" in bodies[name]]


@pytest.mark.slow
def test_packed_halos_borrow_their_scratch_in_a_time_loop():
    text, plan = stencil(None, "x")
    assert "memref.alloc" in plan.spmd_ir
    assert allocating_exchanges_in_loops(plan) == []
    args = [np.int64(5), np.random.default_rng(0).random((13, 13))]
    check_plan(plan, lambda *given: run_sequential(text, *given), args, 1e-12)


def test_an_all_reduce_borrows_its_scratch_in_a_time_loop():
    assert allocating_exchanges_in_loops(repeated_sum(mesh_of(x=3), 100)) == []


def test_contiguous_halos_are_not_packed():
    program, mesh = md.Program.parse(programs(13)["for, one array"]), mesh_of(x=3)
    plan = md.plan(program, mesh, mesh.shard(program.args[1], "x", None))
    assert [step.kind for step in plan.communication] == ["halo"]
    assert "memref.alloc" not in plan.spmd_ir
