"""Jobs around small SPMD programs that the tests write by hand."""

import re

import numpy as np

from meshdsl.errors import Location
from meshdsl.runtime.job import Job, JobBuffer
from meshdsl.runtime.run import run
from meshdsl.sharding.boxes import Boxes

TIME_LIMIT = 60


def buffer(name, role, declared, *, ranks=1, cuts=None, halo=0, data=None):
    """A buffer of a type such as "4x8xf32": whole on every rank, or with its rows cut at `cuts`."""
    dims, element = re.fullmatch(r"((?:\d+x)*)(.+)", declared).groups()
    shape = tuple(map(int, dims.split("x")[:-1]))
    whole = Boxes.whole(shape or (1,), len(cuts) - 1 if cuts else ranks)
    low, high = whole.low.copy(), whole.high.copy()
    if cuts:
        low[:, 0], high[:, 0] = cuts[:-1], cuts[1:]
    margin = halo * (np.arange(low.shape[1]) == 0)
    owned, stored = Boxes(low, high), Boxes(low - margin, high + margin)
    return JobBuffer(name, role, shape, element, owned, stored, Location("model.mlir", 3), data)


def local_type(buffer):
    sizes = [str(each[0]) if len(set(each)) == 1 else "?" for each in buffer.stored.sizes.T]
    return "x".join([*sizes, buffer.element])


def job(buffers, code, functions=""):
    """`code` finds each buffer's tensor in `%NAME`, and leaves what is to be written to it in `%NAME_end`."""
    opening, copies, closing = [], [], []
    for each in buffers:
        name, tensor, memref = each.name, f"tensor<{local_type(each)}>", f"memref<{local_type(each)}>"
        written = each.role in ("mutable", "result")
        access = "restrict writable" if written else "restrict"
        opening.append(f"%{name} = bufferization.to_tensor %{name}_buffer {access} : {memref} to {tensor}")
        if written:
            operands = f"ins(%{name}_end : {tensor}) outs(%{name} : {tensor})"
            copies.append(f"%{name}_copy = linalg.copy {operands} -> {tensor}")
            closing.append(
                f"bufferization.materialize_in_destination %{name}_copy in writable %{name}_buffer"
                f" : ({tensor}, {memref}) -> ()"
            )
    signature = ", ".join(f"%{each.name}_buffer: memref<{local_type(each)}>" for each in buffers)
    ranks = len(buffers[0].owned)
    lines = [
        f"shard.grid @grid(shape = {ranks})",
        f"func.func @main({signature}) {{",
        *(f"%c{value} = arith.constant {value} : index" for value in range(3)),
        *opening,
        code,
        *copies,
        *closing,
        "return }",
        functions,
    ]
    return Job("\n".join(lines), "main", tuple(buffers), ranks)


def local_job(code, functions="", *, inputs=None, mutable=None, results=None):
    """A job for one rank, whose buffers are given as names and types."""
    roles = {"input": inputs, "mutable": mutable, "result": results}
    buffers = [
        buffer(name, role, kind) for role, named in roles.items() for name, kind in (named or {}).items()
    ]
    return job(buffers, code, functions)


def generic(result, inputs, output, body, *, maps=None, loops=None):
    """A `linalg.generic`. Operands are like `"%x : 4xf32"`, and their elements are `%a`, `%b`, ... `%o`.

    `maps` are written as for `numpy.einsum`, and are the identity by default.
    """
    names, types = zip(*(operand.split(" : ") for operand in [*inputs, output]), strict=True)
    elements = [re.sub(r"^([\d?]+x)*", "", each) for each in types]
    rank = len(re.findall(r"[\d?]+x", types[-1].removesuffix(elements[-1])))
    subscripts = re.split(",|->", maps) if maps else ["ijkl"[:rank]] * len(names)
    loops = loops or sorted(set("".join(subscripts)) - {"0"})
    affine = ", ".join(f"affine_map<({', '.join(loops)}) -> ({', '.join(each)})>" for each in subscripts)
    kinds = ", ".join('"parallel"' if loop in subscripts[-1] else '"reduction"' for loop in loops)
    tensors = [f"tensor<{each}>" for each in types]
    ins = f"ins({', '.join(names[:-1])} : {', '.join(tensors[:-1])})" if inputs else ""
    arguments = ", ".join(
        f"%{x}: {t}" for x, t in zip([*"abcdefg"[: len(inputs)], "o"], elements, strict=True)
    )
    return f"""
      {result} = linalg.generic {{indexing_maps = [{affine}], iterator_types = [{kinds}]}}
          {ins} outs({names[-1]} : {tensors[-1]}) {{
      ^bb0({arguments}):
        {body}
        linalg.yield %r : {elements[-1]}
      }} -> {tensors[-1]}
    """


def shift(element, cuts):
    """Each rank sends its part of `x`, in two messages, to the next around a ring, as its part of `y`."""
    ranks, sizes = len(cuts) - 1, np.diff(cuts)
    received = [0, *np.cumsum(np.roll(sizes, 1)).tolist()]
    x = buffer("x", "input", f"{cuts[-1]}x{element}", cuts=cuts)
    y = buffer("y", "result", f"{cuts[-1]}x{element}", cuts=received)
    tensor, memref = f"tensor<?x{element}>", f"memref<?x{element}>"
    piece = f"memref<?x{element}, strided<[1], offset: ?>>"
    code = f"""
      %size = tensor.dim %y, %c0 : {tensor}
      %empty = tensor.empty(%size) : {tensor}
      %y_end = call @exchange(%x, %empty) : ({tensor}, {tensor}) -> {tensor}
    """
    functions = f"""
    func.func private @exchange(%source: {tensor} {{bufferization.access = "read"}},
        %target: {tensor} {{bufferization.access = "read-write"}}) -> {tensor} {{
      %from = bufferization.to_buffer %source read_only : {tensor} to {memref}
      %to = bufferization.to_buffer %target read_only : {tensor} to {memref}
      %c0 = arith.constant 0 : index
      %size = memref.dim %from, %c0 : {memref}
      %packed = memref.alloc(%size) : {memref}
      memref.copy %from, %packed : {memref} to {memref}
      call @post(%c0, %packed, %to) : (index, {memref}, {memref}) -> ()
      return %target : {tensor}
    }}
    func.func private @half(%all: {memref}, %half: index) -> {piece} {{
      %c0 = arith.constant 0 : index
      %size = memref.dim %all, %c0 : {memref}
      %start = affine.apply affine_map<()[n, h] -> (n floordiv 2 * h)>()[%size, %half]
      %length = affine.apply affine_map<()[n, h] -> ((n + h) floordiv 2)>()[%size, %half]
      %view = memref.subview %all[%start] [%length] [1] : {memref} to {piece}
      return %view : {piece}
    }}
    func.func private @post(%half: index, %from: {memref}, %to: {memref}) {{
      %c1 = arith.constant 1 : index
      %more = arith.cmpi ule, %half, %c1 : index
      scf.if %more {{
        %world = mpi.comm_world : !mpi.comm
        %rank = shard.process_linear_index on @grid : index
        %after = affine.apply affine_map<(r) -> ((r + 1) mod {ranks})>(%rank)
        %before = affine.apply affine_map<(r) -> ((r + {ranks - 1}) mod {ranks})>(%rank)
        %next = arith.index_cast %after : index to i32
        %previous = arith.index_cast %before : index to i32
        %tag = arith.constant 7 : i32
        %out = func.call @half(%from, %half) : ({memref}, index) -> {piece}
        %in = func.call @half(%to, %half) : ({memref}, index) -> {piece}
        %receive = mpi.irecv(%in, %tag, %previous, %world) : {piece}, i32, i32 -> !mpi.request
        %send = mpi.isend(%out, %tag, %next, %world) : {piece}, i32, i32 -> !mpi.request
        %rest = arith.addi %half, %c1 : index
        func.call @post(%rest, %from, %to) : (index, {memref}, {memref}) -> ()
        mpi.wait(%send) : !mpi.request
        mpi.wait(%receive) : !mpi.request
      }}
      return
    }}
    """
    return job([x, y], code, functions)


def increment(cuts=(0, 3, 3, 8), halo=0):
    """`u += step`. A negative step fails an assertion on rank 2, and a step of 0 hangs rank 1."""
    ranks = len(cuts) - 1
    u = buffer("u", "mutable", f"{cuts[-1]}x2xi32", cuts=cuts, halo=halo)
    code = """
      %by = tensor.extract %step[%c0] : tensor<1xi32>
      %rank = shard.process_linear_index on @grid : index
      %zero = arith.constant 0 : i32
      %positive = arith.cmpi sge, %by, %zero : i32
      %other = arith.cmpi ne, %rank, %c2 : index
      %fine = arith.ori %positive, %other : i1
      cf.assert %fine, "the step is negative"
      %still = arith.cmpi eq, %by, %zero : i32
      %second = arith.cmpi eq, %rank, %c1 : index
      %hangs = arith.andi %still, %second : i1
      scf.if %hangs {
        %world = mpi.comm_world : !mpi.comm
        %never = memref.alloc() : memref<1xi8>
        %request = mpi.irecv(%never, %zero, %zero, %world) : memref<1xi8>, i32, i32 -> !mpi.request
        mpi.wait(%request) : !mpi.request
      }
    """ + generic("%u_end", [], f"%u : {local_type(u)}", "%r = arith.addi %o, %by : i32")
    return job([u, buffer("step", "input", "i32", ranks=ranks)], code)


def elementwise(bodies, x, element, result=None):
    """Run one kernel for each body on `x`."""
    source, target = f"{len(x)}x{element}", f"{len(x)}x{result or element}"
    code = "".join(
        generic(f"%y{n}_end", [f"%x : {source}"], f"%y{n} : {target}", b) for n, b in enumerate(bodies)
    )
    job = local_job(code, inputs={"x": source}, results={f"y{n}": target for n in range(len(bodies))})
    return run(job, [x], timeout=TIME_LIMIT)
