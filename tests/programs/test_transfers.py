"""DMA, gathers, scatters and indirect subscripts."""

import numpy as np
import pytest

import meshdsl as md
from tests.harness import check, mesh_of
from tests.programs.texts import function, generic
from tests.programs.traffic import received, sent, split_on

TABLE = "tensor<300x4xf32>"
ROWS = np.arange(1200, dtype=np.float32).reshape(300, 4)
KEYS = np.array([299, 0, 100, 7, 100, 199])
BUFFERS = "%A: memref<12xf32>, %B: memref<12xf32, 1>"
TYPES = "memref<12xf32>, memref<12xf32, 1>, memref<1xi32>"


@pytest.mark.parametrize(
    ("dialect", "tag_and_count"), [("affine", "%tag[%c0], %c3"), ("memref", "%c3, %tag[%c0]")]
)
def test_a_dma_becomes_a_nonblocking_transfer(dialect, tag_and_count):
    body = f"""%tag = memref.alloc() : memref<1xi32>
    {dialect}.dma_start %A[%c1], %B[%c8], {tag_and_count} : {TYPES}
    {dialect}.dma_wait %tag[%c0], %c3 : memref<1xi32>"""

    def reference(a, b):
        b[8:11] = a[1:4]

    mesh = mesh_of(x=3)
    plan = check(function(BUFFERS, body), mesh, *split_on(mesh, "AB", "x"), reference=reference)
    assert sent(plan) == {(0, 2): 12}
    assert all(op in plan.spmd_ir for op in ("mpi.isend", "mpi.irecv", "mpi.wait"))


def test_a_strided_dma():
    body = f"""%tag = memref.alloc() : memref<1xi32>
    memref.dma_start %A[%c1], %B[%c2], %c6, %tag[%c0], %c4, %c2 : {TYPES}
    memref.dma_wait %tag[%c0], %c6 : memref<1xi32>"""

    def reference(a, b):
        b[2:8] = a[[1, 2, 5, 6, 9, 10]]

    mesh = mesh_of(x=3)
    plan = check(function(BUFFERS, body), mesh, *split_on(mesh, "AB", "x"), reference=reference)
    assert plan.cost.bytes_sent <= 6 * 4


GATHER = function(
    f"%table: {TABLE}, %keys: tensor<6x1xindex>",
    f"%rows = tensor.gather %table[%keys] gather_dims([0]) : ({TABLE}, tensor<6x1xindex>) -> tensor<6x4xf32>",
    "%rows : tensor<6x4xf32>",
)


def test_a_gather_never_moves_the_table():
    mesh = mesh_of(x=3)
    plan = check(
        GATHER,
        mesh,
        mesh.shard("table", "x", None),
        args=[ROWS, KEYS[:, None]],
        reference=lambda table, keys: table[keys[:, 0]],
    )
    assert max(received(plan)) <= 2 * 6 * 4 * 4
    assert max(plan.cost.memory) < 0.5 * ROWS.nbytes


def test_a_key_outside_the_table_is_an_error():
    mesh = mesh_of(x=2)
    plan = md.plan(md.Program.parse(GATHER), mesh, mesh.shard("table", "x", None))
    with pytest.raises(
        md.Error, match='<program>:2: an index into dimension 0 of "table" is not in 0 to 299'
    ):
        plan.run(ROWS, KEYS[:, None] + 1, timeout=120)


def test_an_embedding_as_pytorch_writes_it():
    body = f"""%row = arith.index_cast %in0 : i64 to index
    %column = linalg.index 1 : index
    %known = arith.cmpi sge, %row, %c0 : index
    cf.assert %known, "negative index"
    %x = tensor.extract %table[%row, %column] : {TABLE}
    linalg.yield %x : f32"""
    op = generic("ij", [("%keys", "tensor<6xi64>", "i")], [("%empty", "tensor<6x4xf32>", "i, j")], body)
    text = function(
        f"%table: {TABLE}, %keys: tensor<6xi64>",
        f"%empty = tensor.empty() : tensor<6x4xf32>\n%rows = {op}",
        "%rows : tensor<6x4xf32>",
    )
    mesh = mesh_of(x=2, y=2)
    plan = check(text, mesh, mesh.shard("table", "x", None), mesh.shard("keys", "y"), args=[ROWS, KEYS])
    assert max(received(plan)) <= 3 * 4 * 4


def test_a_scatter_leaves_the_table_in_place():
    types = f"(tensor<3x4xf32>, {TABLE}, tensor<3x1xindex>) -> {TABLE}"
    text = function(
        f"%table: {TABLE}, %keys: tensor<3x1xindex>, %rows: tensor<3x4xf32>",
        f"%new = tensor.scatter %rows into %table[%keys] scatter_dims([0]) unique : {types}",
        f"%new : {TABLE}",
    )

    def reference(table, keys, rows):
        new = table.copy()
        new[keys[:, 0]] = rows
        return new

    mesh, args = mesh_of(x=3), [ROWS, KEYS[:3, None], -ROWS[:3]]
    plan = check(
        text, mesh, *split_on(mesh, ["table", "rows", "new"], "x", None), args=args, reference=reference
    )
    assert max(received(plan)) <= 2 * 4 * 4


@pytest.mark.slow
@pytest.mark.parametrize(("keys", "bins"), [("x", None), (None, "x"), ("x", "y")])
@pytest.mark.parametrize("update", ["arith.addi %old, %key", "arith.subi %key, %old"], ids=["sum", "ordered"])
def test_a_histogram_with_repeated_keys(keys, bins, update):
    body = f"""affine.for %i = 0 to 40 {{
      %key = affine.load %keys[%i] : memref<40xi32>
      %bin = arith.index_cast %key : i32 to index
      %old = memref.load %bins[%bin] : memref<6xi32>
      %new = {update} : i32
      memref.store %new, %bins[%bin] : memref<6xi32>
    }}"""
    mesh, text = mesh_of(x=2, y=2), function("%keys: memref<40xi32>, %bins: memref<6xi32>", body)
    args = [np.random.default_rng(0).integers(0, 6, 40, np.int32), np.arange(6, dtype=np.int32)]
    plan = check(text, mesh, mesh.shard("keys", keys), mesh.shard("bins", bins), args=args)
    if "addi" in update:
        assert not sent(plan, "keys")
    if not keys:
        assert not plan.communication


def test_a_sparse_product_in_compressed_rows():
    body = """affine.for %i = 0 to 6 {
      %first = affine.load %starts[%i] : memref<7xindex>
      %end = affine.load %starts[%i + 1] : memref<7xindex>
      scf.for %k = %first to %end step %c1 {
        %column = memref.load %columns[%k] : memref<9xindex>
        %term = memref.load %x[%column] : memref<6xf64>
        %sum = memref.load %y[%i] : memref<6xf64>
        %more = arith.addf %sum, %term : f64
        memref.store %more, %y[%i] : memref<6xf64>
      }
    }"""
    text = function(
        "%starts: memref<7xindex>, %columns: memref<9xindex>, %x: memref<6xf64>, %y: memref<6xf64>", body
    )
    args = [
        np.array([0, 2, 2, 5, 6, 8, 9]),
        np.array([0, 5, 1, 2, 4, 3, 0, 4, 5]),
        2.0 ** np.arange(6),
        np.ones(6),
    ]
    mesh = mesh_of(x=3)
    assert not sent(check(text, mesh, *split_on(mesh, "xy", "x"), args=args), "y")


def test_a_look_up_in_a_branch_leaves_the_table_split():
    body = """
    affine.for %i = 0 to 6 {
      %key = affine.load %keys[%i] : memref<6xindex>
      %known = arith.cmpi sge, %key, %c0 : index
      scf.if %known {
        %value = memref.load %table[%key] : memref<600xf64>
        affine.store %value, %found[%i] : memref<6xf64>
      }
    }"""
    text = function("%table: memref<600xf64>, %keys: memref<6xindex>, %found: memref<6xf64>", body)
    mesh, args = mesh_of(x=3), [np.arange(600.0), np.array([5, -1, 599, 300, -7, 5]), np.ones(6)]
    assert check(text, mesh, mesh.shard("table", "x"), args=args).cost.bytes_sent < 200 * 8
