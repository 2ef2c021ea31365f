"""Programs get the right numbers with no more kernels, allocations and copies than they need."""

import numpy as np
import pytest

import meshdsl as md
from meshdsl.lowering.stages import bufferize
from meshdsl.runtime.run import run
from tests.runtime.jobs import TIME_LIMIT, generic, local_job

V = "16xf64"
EMPTY = f"%empty = tensor.empty() : tensor<{V}>"
ADD, MULTIPLY = "%r = arith.addf %a, %b : f64", "%r = arith.mulf %a, %b : f64"
X = np.arange(16.0) ** 2


def counts(job, start="func.func", end=None):
    """Kernels, allocations and copies, from the first `start` to the first `end` after it."""
    text = bufferize(job.spmd_ir, job.entry)
    text = text[text.index(start) :]
    text = text[: text.index(end)] if end else text
    return text.count("linalg.generic"), text.count("memref.alloc"), text.count(".copy")


def counts_in_loop(job):
    return counts(job, "scf.for", "\n    }")


def smooth(result, source, target):
    """`target[1:-1] = source[:-2] + source[2:]`"""
    window = f"[14] [1] : tensor<{V}> to tensor<14xf64>"
    left, right, empty = (f"{result}_{each} : 14xf64" for each in ("left", "right", "empty"))
    return f"""
      {result}_left = tensor.extract_slice {source}[0] {window}
      {result}_right = tensor.extract_slice {source}[2] {window}
      {result}_empty = tensor.empty() : tensor<14xf64>
      {generic(f"{result}_sum", [left, right], empty, ADD)}
      {result} = tensor.insert_slice {result}_sum into {target}[1] [14] [1] : tensor<14xf64> into tensor<{V}>
    """


def time_loop(step, names="uv"):
    """The body takes `%u0`, `%v0`, ... and must end with its `scf.yield`'s operands."""
    types = ", ".join([f"tensor<{V}>"] * len(names))
    code = f"""
      %steps = tensor.extract %count[%c0] : tensor<1xindex>
      {", ".join(f"%{each}_end" for each in names)} = scf.for %t = %c0 to %steps step %c1
          iter_args({", ".join(f"%{each}0 = %{each}" for each in names)}) -> ({types}) {{
        {step} : {types}
      }}
    """
    return local_job(code, inputs={"count": "index"}, mutable=dict.fromkeys(names, V))


def test_a_chain_and_its_sum_are_one_kernel():
    code = f"""
      {EMPTY}
      {generic("%p", [f"%x : {V}", f"%x : {V}"], f"%empty : {V}", MULTIPLY)}
      {generic("%q", [f"%x : {V}"], f"%p : {V}", "%r = arith.subf %o, %a : f64")}
      {generic("%total_end", [f"%q : {V}"], "%total : 1xf64", "%r = arith.addf %o, %a : f64", maps="i->0")}
    """
    job = local_job(code, inputs={"x": V}, mutable={"total": "f64"})
    assert counts(job) == (1, 0, 0)
    total = np.array(3.0)
    run(job, [X, total], timeout=TIME_LIMIT)
    assert total == 3 + (X * X - X).sum()


def test_fusion_follows_transposes_broadcasts_and_indices():
    number = (
        "%i = linalg.index 0 : index\n%n = arith.index_cast %i : index to i64\n%r = arith.muli %a, %n : i64"
    )
    code = f"""
      %tall = tensor.empty() : tensor<3x2xi64>
      %wide = tensor.empty() : tensor<2x3xi64>
      {generic("%p", ["%x : 3x2xi64"], "%tall : 3x2xi64", number)}
      %q = linalg.transpose ins(%p : tensor<3x2xi64>) outs(%wide : tensor<2x3xi64>) permutation = [1, 0]
      %s = linalg.broadcast ins(%bias : tensor<3xi64>) outs(%wide : tensor<2x3xi64>) dimensions = [0]
      %y_end = linalg.add ins(%q, %s : tensor<2x3xi64>, tensor<2x3xi64>) outs(%wide : tensor<2x3xi64>)
          -> tensor<2x3xi64>
    """
    job = local_job(code, inputs={"x": "3x2xi64", "bias": "3xi64"}, results={"y": "2x3xi64"})
    assert counts(job) == (1, 0, 0)
    x, bias = np.arange(6).reshape(3, 2), np.array([10, 20, 30])
    np.testing.assert_array_equal(run(job, [x, bias], timeout=TIME_LIMIT), x.T * np.arange(3) + bias)


def test_fusion_does_not_read_past_an_update():
    code = f"""
      {EMPTY}
      {generic("%old", [f"%u : {V}", f"%u : {V}"], f"%empty : {V}", MULTIPLY)}
      {smooth("%u_end", "%x", "%u")}
      {generic("%y_end", [f"%old : {V}", f"%u_end : {V}"], f"%empty : {V}", ADD)}
    """
    job = local_job(code, inputs={"x": V}, mutable={"u": V}, results={"y": V})
    assert counts(job) == (3, 0, 0)
    u = np.full(16, 3.0)
    y = run(job, [X, u], timeout=TIME_LIMIT)
    np.testing.assert_array_equal(u, [3, *(X[:-2] + X[2:]), 3])
    np.testing.assert_array_equal(y, 9 + u)


def test_swapped_arguments():
    code = "\n".join(f"%{a}_end = tensor.cast %{b} : tensor<{V}> to tensor<{V}>" for a, b in ("uv", "vu"))
    u, v = X.copy(), -X
    run(local_job(code, mutable={"u": V, "v": V}), [u, v], timeout=TIME_LIMIT)
    np.testing.assert_array_equal([u, v], [-X, X])


def test_two_sweeps_a_step_stay_in_place():
    job = time_loop(smooth("%v1", "%u0", "%v0") + smooth("%u1", "%v1", "%u0") + "scf.yield %u1, %v1")
    assert counts(job) == (2, 0, 0)
    u, v, a, b = X.copy(), -X, X.copy(), -X
    run(job, [3, u, v], timeout=TIME_LIMIT)
    for _ in range(3):
        b[1:-1] = a[:-2] + a[2:]
        a[1:-1] = b[:-2] + b[2:]
    np.testing.assert_array_equal([u, v], [a, b])


@pytest.mark.parametrize("names", ["uv", "uvw"])
@pytest.mark.parametrize("steps", [-3, 0, 1, 6, 7])
def test_rotating_arrays_are_not_copied_in_the_loop(names, steps):
    rotated = ", ".join(["%new", *(f"%{each}0" for each in names[:-1])])
    job = time_loop(smooth("%new", "%u0", f"%{names[-1]}0") + f"scf.yield {rotated}", names)
    assert counts_in_loop(job) == (1, 0, 0)
    arrays = [X + offset for offset in range(len(names))]
    expected = [each.copy() for each in arrays]
    run(job, [steps, *arrays], timeout=TIME_LIMIT)
    for _ in range(steps):
        expected[-1][1:-1] = expected[0][:-2] + expected[0][2:]
        expected.insert(0, expected.pop())
    np.testing.assert_array_equal(arrays, expected)


def test_a_stencil_onto_its_own_array_copies_only_its_rim():
    job = time_loop(smooth("%u1", "%u0", "%u0") + "scf.yield %u1", "u")
    copies = [line for line in bufferize(job.spmd_ir, job.entry).splitlines() if ".copy" in line]
    assert counts_in_loop(job) == (1, 0, 2)
    assert all("memref<1xf64" in line for line in copies)
    u, expected = X.copy(), X.copy()
    run(job, [3, u], timeout=TIME_LIMIT)
    for _ in range(3):
        expected[1:-1] = expected[:-2] + expected[2:]
    np.testing.assert_array_equal(u, expected)


def test_fresh_tensors_are_carried_in_place():
    step = f"""
      {EMPTY}
      {generic("%u1", [f"%u0 : {V}", f"%v0 : {V}"], f"%empty : {V}", ADD)}
      {generic("%v1", [f"%u1 : {V}", f"%v0 : {V}"], f"%empty : {V}", ADD)}
      scf.yield %u1, %v1
    """
    job = time_loop(step)
    assert counts(job) == (2, 0, 0)
    u, v = X.copy(), X.copy()
    run(job, [3, u, v], timeout=TIME_LIMIT)
    np.testing.assert_array_equal([u, v], [13 * X, 21 * X])


def test_a_tensor_that_is_carried_twice_gets_two_buffers():
    step = f"""
      {generic("%sum", [f"%v0 : {V}"], f"%u0 : {V}", "%r = arith.addf %a, %o : f64")}
      %probe = tensor.extract %v0[%c2] : tensor<{V}>
      %fresh = tensor.generate {{
      ^bb0(%i: index):
        %a = tensor.extract %sum[%i] : tensor<{V}>
        %r = arith.addf %a, %probe : f64
        tensor.yield %r : f64
      }} : tensor<{V}>
      scf.yield %fresh, %fresh
    """
    u, v = np.ones(16), np.ones(16)
    run(time_loop(step), [2, u, v], timeout=TIME_LIMIT)
    assert u.tolist() == v.tolist() == [9] * 16


def test_a_temporary_is_freed_after_its_last_use():
    square = "4x4xf32"
    code = f"""
      %zero = arith.constant 0.0 : f32
      %empty = tensor.empty() : tensor<{square}>
      %zeros = linalg.fill ins(%zero : f32) outs(%empty : tensor<{square}>) -> tensor<{square}>
    """
    for result, source in zip(["%p", "%q", "%s", "%y_end"], ["%x", "%p", "%q", "%s"], strict=True):
        code += f"""{result} = linalg.matmul ins({source}, %x : tensor<{square}>, tensor<{square}>)
            outs(%zeros : tensor<{square}>) -> tensor<{square}>\n"""
    job = local_job(code, inputs={"x": square}, results={"y": square})
    lines = bufferize(job.spmd_ir, job.entry).splitlines()
    live = np.cumsum([("memref.alloc" in line) - ("memref.dealloc" in line) for line in lines])
    assert (live.max(), live[-1], counts(job)[2]) == (2, 0, 0)
    x = np.arange(16, dtype=np.float32).reshape(4, 4) % 3
    np.testing.assert_array_equal(run(job, [x], timeout=TIME_LIMIT), np.linalg.matrix_power(x, 5))


@pytest.mark.parametrize("tests_first", [True, False])
def test_a_while_loop_updates_in_place(tests_first):
    tensor = f"tensor<{V}>"
    step = generic("%new", [f"%old : {V}", f"%old : {V}"], f"%empty : {V}", ADD)
    start, tested = ("%now", "%now") if tests_first else ("%old", "%new")
    code = f"""
      {EMPTY}
      %limit = arith.constant 1000.0 : f64
      %u_end = scf.while ({start} = %u) : ({tensor}) -> {tensor} {{
        {"" if tests_first else step}
        %probe = tensor.extract {tested}[%c2] : {tensor}
        %small = arith.cmpf olt, %probe, %limit : f64
        scf.condition(%small) {tested} : {tensor}
      }} do {{
        {f"^bb0(%old: {tensor}): {step}" if tests_first else f"^bb0(%new: {tensor}):"}
        scf.yield %new : {tensor}
      }}
    """
    job = local_job(code, mutable={"u": V})
    assert counts(job) == (1, 0, 0)
    u = X.copy()
    run(job, [u], timeout=TIME_LIMIT)
    np.testing.assert_array_equal(u, 256 * X)


def test_while_and_if_carry_tensors():
    code = f"""
      %limit = arith.constant 1000.0 : f64
      %y_end = scf.while (%now = %x) : (tensor<{V}>) -> tensor<{V}> {{
        %probe = tensor.extract %now[%c2] : tensor<{V}>
        %small = arith.cmpf olt, %probe, %limit : f64
        scf.condition(%small) %now : tensor<{V}>
      }} do {{
      ^bb0(%old: tensor<{V}>):
        %first = tensor.extract %old[%c1] : tensor<{V}>
        %second = tensor.extract %old[%c2] : tensor<{V}>
        %rising = arith.cmpf olt, %first, %second : f64
        %new = scf.if %rising -> tensor<{V}> {{
          {EMPTY}
          {generic("%twice", [f"%old : {V}", f"%old : {V}"], f"%empty : {V}", ADD)}
          scf.yield %twice : tensor<{V}>
        }} else {{
          scf.yield %old : tensor<{V}>
        }}
        scf.yield %new : tensor<{V}>
      }}
    """
    job = local_job(code, inputs={"x": V}, results={"y": V})
    np.testing.assert_array_equal(run(job, [X], timeout=TIME_LIMIT), 256 * X)


def test_a_temporary_is_read_before_it_is_freed():
    """LLVM would load both parts of the first sum at once, after the variance has taken their place."""
    a = np.full((7, 2000), 0.5 + 2j)
    plan = md.plan(md.trace(lambda a: (a.mean(), a.var()), a), md.Topology.uniform(1).mesh(x=1))
    assert plan.run(a, timeout=TIME_LIMIT) == (0.5 + 2j, 0)
