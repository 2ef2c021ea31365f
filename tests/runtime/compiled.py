"""What each of three launched ranks does with `plan.compile`. The arguments name the scenarios."""

import re
import resource
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import meshdsl as md
from meshdsl.runtime.mpi.world import world
from meshdsl.runtime.quotas import own_cores
from tests.harness import ROOT, mesh_of, narrow_links
from tests.lowering.stencils import programs
from tests.polybench.definitions import DEFINITIONS

MESH = mesh_of(x=3)
GRID = np.arange(81.0).reshape(9, 9) ** 2 % 17


def part(array, box):
    return array[np.ix_(*box)]


def resident(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def swept(grid, steps):
    grid = grid.copy()
    for _ in range(steps):
        grid[1:-1, 1:-1] = (grid[:-2, 1:-1] + grid[2:, 1:-1] + grid[1:-1, :-2] + grid[1:-1, 2:]) / 4
    return grid


def by_rows(text, sizes=None):
    program = md.Program.parse(text)
    arrays = [each for each in (*program.args, *program.results) if each.shape]
    return md.plan(program, MESH, *(MESH.shard(each, "x", None, sizes=sizes) for each in arrays))


def every_source_is_placed_alike():
    program = md.Program.load(ROOT / "schedules/polybench/jacobi-2d.mlir").specialize(2, 9, GRID, GRID)
    plan = md.plan(program, MESH, *(MESH.shard(each, "x", None, sizes={0: [4, 0, 5]}) for each in "AB"))
    a, b = GRID.copy(), GRID.copy()
    DEFINITIONS["jacobi-2d"](2, 9, a, b)
    with tempfile.TemporaryDirectory() as folder, plan.compile() as exe:
        np.save(file := Path(folder, "grid.npy"), GRID)
        np.save(swapped := Path(folder, "swapped.npy"), GRID.astype(">f8"))
        for source in (GRID, np.load(file, mmap_mode="r"), swapped, lambda box: part(GRID, box)):
            *_, u, _ = placed = exe.place(2, 9, source, source)
            assert u.box == plan.sharding("A").boxes[world().rank]
            assert len(u.local) == [4, 0, 5][world().rank]
            assert u.storage.size > u.local.size or not u.local.size
            assert exe(*placed) is None
            np.testing.assert_allclose(u.local.ravel(), part(a, u.box).ravel())
            np.testing.assert_allclose(u.gather(), a)
        with pytest.raises(md.Error, match="overlap"):
            exe(*placed[:3], u)
        with pytest.raises(md.Error, match="updated in place already"):
            exe(*placed, donate=u)


def a_function_keeps_the_array_that_it_returns():
    count = 3 * 2**21
    text = (ROOT / "schedules/add.mlir").read_text().replace("100", str(count))
    kept = np.arange(count // 3, dtype=np.float32)
    with md.plan(md.Program.parse(text), MESH, *(MESH.shard(each, "x") for each in "ABC")).compile() as exe:
        placed = exe.place(lambda box: kept, lambda box: kept.copy(), lambda box: kept[:])
    for array in (kept, *(each.local for each in placed)):
        np.testing.assert_array_equal(array, np.arange(count // 3))


def arguments_that_differ_between_ranks_are_refused():
    x, w = np.arange(3000.0), np.arange(2.0)
    program = md.trace(lambda u, w, dt: u.sum() * w * dt, x, w, 0.5)
    plan = md.plan(program, MESH, MESH.shard("u", "x"), MESH.shard("w", None))
    odd, is_odd = x.copy(), world().rank == 2
    odd[[1234, 1235]] = odd[[1235, 1234] if is_odd else [1234, 1235]]

    def refused(name):
        return pytest.raises(md.Error, match=f'Ranks 0 and 2 were given different contents for "{name}"')

    with refused("u"):
        plan.run(odd, w, 0.5)
    with tempfile.TemporaryDirectory() as folder, plan.compile() as exe:
        np.save(file := Path(folder, "u.npy"), odd)
        for name, args in [
            ("u", (odd, w, 0.5)),
            ("u", (file, w, 0.5)),
            ("w", (x, lambda box: w + is_odd, 0.5)),
            ("dt", (x, w, 0.5 + is_odd)),
        ]:
            with refused(name):
                exe(*exe.place(*args))
        with refused("u"):
            exe.place(odd, w, 0.5)[0].gather()
        own = exe.place(lambda box: np.full(len(box[0]), float(world().rank)), lambda box: w, 0.5)
        assert exe(*own).gather().tolist() == (np.repeat([0, 1, 2], 1000).sum() * w * 0.5).tolist()
        again = exe.place(x * 0, w + 1, 0.5) if is_odd else own
        assert exe(again[0], *own[1:]).gather().tolist() == (1000 * w * 0.5).tolist()
        with refused("w"):
            exe(own[0], again[1], own[2])
    doubling, out = md.trace(lambda u, out: np.multiply(u, 2, out=out), x, x.copy()), odd.copy()
    md.plan(doubling, MESH).run(x, out)
    assert out.tolist() == (2 * x).tolist()
    with pytest.raises(md.Error, match="differ in the weights"):
        md.plan(md.trace(lambda u: u * odd, x), MESH).run(x)


def a_distributed_array_is_no_operand_of_numpy():
    with md.plan(md.trace(lambda u: 2 * u, GRID), MESH, MESH.shard("u", "x", None)).compile() as exe:
        for array in (np.ma.array(GRID), lambda box: np.ma.array(part(GRID, box))):
            with pytest.raises(md.Error, match="MaskedArray"):
                exe.place(array)
        y = exe(*exe.place(GRID))
    assert (np.shape(y), np.ndim(y), np.size(y), np.result_type(y)) == ((9, 9), 2, 81, GRID.dtype)
    for use in (
        *(np.argmax, np.max, np.any, np.asarray, np.sqrt, np.count_nonzero, bool, float, list, abs),
        *(lambda y: y == 0, lambda y: 2 * y, lambda y: GRID + y, lambda y: y[0], lambda y: np.array([y, y])),
    ):
        with pytest.raises(md.Error, match="is distributed"):
            use(y)
    assert np.argmax(y.gather()) == np.argmax(GRID)


def pinned_arrays_live_on_one_rank():
    program = md.Program.load(ROOT / "schedules/add.mlir")
    plan = md.plan(program, MESH, *(MESH.pin(each, 1) for each in "ABC"), MESH.split("i", "x"))
    asked, a = [], np.arange(100, dtype=np.float32)
    with plan.compile() as exe:
        *_, c = placed = exe.place(a, lambda box: asked.append(box) or 2 * a, 0 * a)
        exe(*placed)
    assert asked == [(range(100),)] * (world().rank == 1)
    assert c.local.size == 100 * (world().rank == 1)
    np.testing.assert_array_equal(c.gather(), 3 * a)


def results_are_passed_in_again():
    text = programs(9)["for, one array"]
    copying = """func.func @copy(%u: tensor<9x9xf64>) -> tensor<9x9xf64> {
      %v = math.absf %u : tensor<9x9xf64>
      return %v : tensor<9x9xf64>
    }"""
    with by_rows(text).compile() as sweep, by_rows(copying).compile() as copy:
        steps, start = sweep.place(1, GRID)
        haloed = sweep(steps, sweep(steps, start))
        bare = copy(haloed)
        assert bare.storage.size == bare.local.size < haloed.storage.size
        np.testing.assert_allclose(sweep(steps, bare).gather(), swept(GRID, 3))
        np.testing.assert_allclose(sweep(steps, bare, donate=bare).gather(), swept(GRID, 3))
        np.testing.assert_array_equal(start.gather(), GRID)


def an_index_array_is_inspected_again_once_it_may_have_changed():
    mesh, x, p = narrow_links(x=3), np.arange(300.0), np.arange(300)

    def turn(p):
        p += 110
        p %= 300

    plans = [
        md.plan(program, mesh, *(mesh.shard(each, "x") for each in (*program.args, *program.results)))
        for program in (md.trace(lambda x, p: x[p], x, p), md.trace(turn, p.copy()))
    ]
    assert [each.kind for each in plans[0].communication] == ["fetch_rows"]
    with plans[0].compile() as take, plans[1].compile() as turning:
        table, indices = take.place(x, p)

        def check():
            for _ in range(2):
                taken = take(table, indices).gather()
            np.testing.assert_array_equal(taken, p)

        check()
        if world().rank == 1:
            indices.local[:] = 7
        p[100:200] = 7
        check()
        turning(indices)
        turn(p)
        check()
        view = indices.local
        check()
        view[:], p[:] = 299, 299
        check()


def a_result_takes_the_memory_of_a_donation():
    with by_rows(programs(9)["while, one array"]).compile() as exe:
        steps, first = exe.place(3, GRID)
        address = first.storage.ctypes.data
        second = exe(steps, first, donate=first)
        third = exe(steps, second, donate=["a0"])
        assert third.storage.ctypes.data == address
        np.testing.assert_allclose(third.gather(), swept(GRID, 6))
        for use in (lambda: first.local, second.gather, lambda: exe(steps, first)):
            with pytest.raises(md.Error, match="was donated"):
                use()
        for donate, message in (("a", 'Did you mean "a0"'), (first, "arguments of this call"), (1, "names")):
            with pytest.raises(md.Error, match=message):
                exe(steps, third, donate=donate)


def donations_may_be_swapped_and_still_be_read():
    kind = "tensor<9x9xf64>"
    text = f"""func.func @f(%u: {kind}, %v: {kind}) -> ({kind}, {kind}, {kind}) {{
      %sum = arith.addf %u, %v : {kind}
      %product = arith.mulf %u, %v : {kind}
      return %sum, %u, %product : {kind}, {kind}, {kind}
    }}"""
    with by_rows(text).compile() as exe:
        for donate in ("u", "v", ["u", "v"]):
            results = exe(*exe.place(GRID, GRID.T), donate=donate)
            np.testing.assert_array_equal([x.gather() for x in results], [GRID + GRID.T, GRID, GRID * GRID.T])
        u, _ = exe.place(GRID, GRID)
        with pytest.raises(md.Error, match="overlap"):
            exe(u, u, donate=u)


def five_thousand_all_reduces_leave_memory_flat():
    rows, row = "tensor<3x2048xi64>", "tensor<2048xi64>"
    text = f"""func.func @f(%steps: index, %x: {rows}, %start: {row}) -> {row} {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %y = scf.for %t = %c0 to %steps step %c1 iter_args(%v = %start) -> ({row}) {{
        %sum = linalg.generic {{iterator_types = ["reduction", "parallel"], indexing_maps = [
            affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (j)>, affine_map<(i, j) -> (j)>]}}
            ins(%x, %v : {rows}, {row}) outs(%start : {row}) {{
        ^bb0(%a: i64, %b: i64, %total: i64):
          %mixed = arith.xori %a, %b : i64
          %r = arith.addi %total, %mixed : i64
          linalg.yield %r : i64
        }} -> {row}
        scf.yield %sum : {row}
      }}
      return %y : {row}
    }}"""
    program, x = md.Program.parse(text), np.random.default_rng(0).integers(0, 2**40, (3, 2048))
    expected = x[0]
    for _ in range(5000):
        expected = x[0] + (x ^ expected).sum(axis=0)
    split = [MESH.shard("x", "x", None), MESH.split(program.kernel("sum").loops[0], "x")]
    for algorithm in ("ring", "library"):
        plan = md.plan(
            program, MESH, *split, MESH.shard("sum", None), MESH.force(algorithm, kind="all_reduce")
        )
        assert [step.algorithm for step in plan.communication if step.kind == "all_reduce"] == [algorithm]
        with plan.compile() as exe:
            exe(*exe.place(200, x, x[0]))
            Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
            before = resident("VmHWM")
            y = exe(*exe.place(5000, x, x[0]))
            assert resident("VmHWM") - before < 2**22  # One leaked row a step would be 80 MB.
        np.testing.assert_array_equal(y.gather(), expected)


def large_temporaries_are_reused_and_never_pile_up():
    def compiled(rows):
        function = lambda x: np.fft.fft(np.broadcast_to(x[..., None], (3, rows, 8))).real.max(axis=(1, 2))  # noqa: E731
        exe = md.plan(md.trace(function, np.ones((3, 1))), MESH, MESH.shard("x", "x", None)).compile()
        return exe, lambda value: exe(*exe.place(np.full((3, 1), value))).local.item()

    def faults():
        return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt

    (first, run_first), (second, run_second), nbytes = compiled(2**18), compiled(2**18 + 1), 2**25
    before = resident("VmRSS")
    assert run_first(1.0) == run_first(1.0) == 8
    counted = faults()
    assert [run_first(value) for value in (0.5, 0.25, 0.125)] == [4, 2, 1]
    assert faults() - counted < 3 * 16  # Fresh memory has that many huge pages.
    assert run_second(3.0) == 24
    assert 0.5 * nbytes < resident("VmRSS") - before < 1.5 * nbytes
    second.close()
    assert resident("VmRSS") - before < 0.5 * nbytes
    first.close()


def a_message_of_over_two_gigabytes_arrives_whole():
    count = 2**31 + 5
    kind = f"tensor<{count}xi8>"
    program = md.Program.parse(
        f"func.func @f(%x: {kind}) -> {kind} {{\n%y = math.absi %x : {kind}\nreturn %y : {kind} }}"
    )
    plan = md.plan(program, MESH, MESH.pin("x", 0), MESH.pin("y", 2))
    assert [each.nbytes for step in plan.communication for round in step.rounds for each in round] == [
        2**30,
        2**30,
        5,
    ]
    pattern = np.tile(np.arange(1, 128, dtype=np.int8), 2**17)  # Its period divides no power of two.

    def pieces(array):
        return (
            array.local[start : start + len(pattern)] for start in range(0, array.local.size, len(pattern))
        )

    with plan.compile() as exe:
        (x,) = exe.place(lambda box: np.broadcast_to(np.int8(0), count))
        for piece in pieces(x):
            piece[...] = pattern[: len(piece)]
        y = exe(x)
    assert y.local.size == count * (world().rank == 2)
    assert all(np.array_equal(piece, pattern[: len(piece)]) for piece in pieces(y))


def a_profile_is_the_same_on_every_rank():
    profile = by_rows(programs(9)["for, one array"]).profile(4, GRID, repeats=2)
    assert [(step.measured_runs, step.measured_bytes) for step in profile.steps] == [(4, 4 * 4 * 7 * 8)]
    assert world().allgather(profile) == [profile] * 3
    assert len(set(world().allgather(profile.timeline.seconds))) == 1


def a_result_is_recycled_only_when_nothing_refers_to_it():
    with by_rows(programs(9)["while, one array"]).compile() as exe:
        one, start = exe.place(1, GRID)
        two, _ = exe.place(2, GRID)
        for keep in (
            lambda x: x,
            lambda x: x.local[1:],
            lambda x: x.storage,
            lambda x: memoryview(x.storage),
        ):
            kept = keep(exe(one, start))
            before = np.array(getattr(kept, "local", kept))
            addresses = {exe(two, start).storage.ctypes.data for _ in range(4)}
            assert len(addresses) == 1
            assert np.array(getattr(kept, "local", kept)).tobytes() == before.tobytes()


def helpers_sleep_between_calls_and_end_with_their_code():
    def helpers():
        return sum(each.name == "meshdsl helper" for each in threading.enumerate())

    grid, text = np.ones((900, 900)), programs(900)["for, one array"]
    plan = md.plan(md.Program.parse(text), MESH, MESH.threads(4))
    with plan.compile() as exe:
        assert (exe(*exe.place(3, grid)).local == 1).all()
        time.sleep(0.5)
        began = time.process_time()
        time.sleep(0.3)
        assert (exe.threads, helpers()) == (4, 3)
        assert time.process_time() - began < 0.03
    assert helpers() == 0
    forgotten = plan.compile()
    assert helpers() == 3
    del forgotten
    assert helpers() == 0


def threads_are_capped_by_the_cores_at_hand():
    node = "{name: a, compute: 1 GFLOP/s, memory: 1 GiB, ranks: 3, cores: 3000}"
    mesh = md.Topology.parse(f"nodes: [{node}]").mesh(x=3)
    with md.plan(md.Program.load(ROOT / "schedules/add.mlir"), mesh).compile() as exe:
        assert 1 <= exe.threads <= max(len(own_cores()) // 3, 1)


if __name__ == "__main__":
    for scenario in sys.argv[1:]:
        globals()[scenario]()
        world().Barrier()
        if world().rank == 0:
            print(scenario, flush=True)
