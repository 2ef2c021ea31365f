"""All-reduces of f32 beside the MPI library's own: many in a native loop, and one in a call from Python."""

import sys

import numpy as np

import meshdsl as md
from benchmarks import c_peers, programs
from benchmarks.comparison import compare, in_turns
from benchmarks.ranks import ROOT, finish, join, say
from meshdsl.report.text import size as spelt

SIZES = [8, 2**8, 2**12, 2**15, 2**18, 2**20, 2**22, 2**24, 2**26]


def repeated_sum(mesh, count):
    """Each rank has one row of `x`. Again and again, `y` becomes the sum of all."""
    rows, row = f"memref<{mesh.size}x{count}xf32>", f"memref<{count}xf32>"
    program = md.Program.parse(f"""func.func @f(%times: index, %x: {rows}, %y: {row}) {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %zero = arith.constant 0.0 : f32
      scf.for %time = %c0 to %times step %c1 {{
        linalg.fill ins(%zero : f32) outs(%y : {row})
        linalg.reduce {{arith.addf}} ins(%x : {rows}) outs(%y : {row}) dimensions = [0]
      }}
      return
    }}""")
    by_rank = mesh.shard("x", "x", None, sizes={0: [1] * mesh.size})
    return md.plan(
        program, mesh, by_rank, mesh.split(program.kernel("y").loops[0], "x"), mesh.shard("y", None)
    )


def main(sizes):
    comm, peer = join(), c_peers.load(ROOT / "benchmarks/all_reduce.c").all_reduces
    mesh, verdicts = programs.line_of(comm.size), []
    for nbytes in sizes:
        verdicts.append(in_a_loop(comm, mesh, peer, nbytes))
    for nbytes in (sizes[0], sizes[-1]):
        from_python(comm, mesh, nbytes)
    finish(*verdicts)


def arrays(comm, nbytes):
    """This rank's terms, and room for the sums."""
    terms = c_peers.aligned(np.random.default_rng(comm.rank).integers(0, 99, nbytes // 4).astype(np.float32))
    return terms, c_peers.aligned(terms)


def in_a_loop(comm, mesh, peer, nbytes):
    (terms, sums), times = arrays(comm, nbytes), min(max(2**24 // nbytes, 2), 4000)
    plan = repeated_sum(mesh, len(terms))
    [step] = plan.communication
    assert (step.kind, step.count > 1) == ("all_reduce", True), "the all-reduce has left the loop"
    with plan.compile() as exe:
        placed = exe.place(times, lambda box: terms[None], np.zeros_like(sums))
        met = compare(
            f"{times} all-reduces of {spelt(nbytes)}",
            lambda: exe(*placed),
            "C + MPI",
            lambda: c_peers.call(peer, times, len(terms), terms, sums),
            turns=30,
            bar=1.1,
        )
    np.testing.assert_array_equal(placed[2].local, sums)
    return met


def from_python(comm, mesh, nbytes):
    """Here the peer is mpi4py, which is given the array for the sums."""
    (terms, sums), times = arrays(comm, nbytes), min(max(2**24 // nbytes, 2), 1000)
    with programs.sum_of_rows(mesh, len(terms)).compile() as exe:
        [x] = exe.place(lambda box: terms[None])

        def ours():
            for _ in range(times):
                exe(x)

        def theirs():
            for _ in range(times):
                comm.Allreduce(terms, sums)

        measured = in_turns(ours, theirs, turns=30)
        np.testing.assert_array_equal(exe(x).local, sums)
    say(f"{f'{times} calls with {spelt(nbytes)}':<28}{measured.describe('meshdsl', 'mpi4py')}")


if __name__ == "__main__":
    main(list(map(int, sys.argv[1:])) or SIZES)
