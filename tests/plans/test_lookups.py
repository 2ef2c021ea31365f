"""Only the requested rows of a table travel."""

import numpy as np
import pytest

from tests.harness import TIME_LIMIT, check, mesh_of

KEYS = {"spread": np.arange(60) * 7 % 100, "all on one rank": np.arange(60) % 9}


@pytest.mark.slow
@pytest.mark.parametrize("keys", KEYS)
@pytest.mark.parametrize(
    ("element", "dtype", "result"),
    [("f32", np.float32, None), ("f32", np.float32, "x"), ("i16", np.int16, "x")],
)
def test_only_the_requested_rows_are_sent(keys, element, dtype, result):
    table, picks, rows = f"tensor<100x64x{element}>", "tensor<60x1xindex>", f"tensor<60x64x{element}>"
    text = f"""func.func @f(%table: {table}, %keys: {picks}) -> {rows} {{
      %rows = tensor.gather %table[%keys] gather_dims([0]) : ({table}, {picks}) -> {rows}
      return %rows : {rows}
    }}"""
    values, keys = np.arange(1, 6401).reshape(100, 64).astype(dtype), KEYS[keys]
    values[:, 1::2] = 0
    mesh, args = mesh_of(x=4), [values, keys[:, None]]
    directives = [
        mesh.shard("table", "x", None),
        mesh.shard("keys", None, None),
        mesh.shard("rows", result, None),
        *([mesh.force("requested_rows")] if result else []),  # Or each rank would fetch its own rows.
    ]
    plan = check(text, mesh, *directives, args=args, reference=lambda table, keys: table[keys[:, 0]])
    assert plan.run(*args, timeout=TIME_LIMIT).tobytes() == values[keys].tobytes()

    (step,) = plan.communication
    assert (step.algorithm, step.estimated) == ("requested_rows", True)
    boxes = plan.sharding("rows").boxes
    missing = sum(keys[row] // 25 != rank for rank, box in enumerate(boxes) for row in box[0])
    marks = 3 * sum(len(box[0]) for box in boxes)
    (measured,) = plan.profile(*args, repeats=1, timeout=TIME_LIMIT).steps
    assert measured.measured_bytes == (64 * missing + marks) * values.itemsize
