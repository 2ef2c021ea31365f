"""Run a sequential MLIR function as upstream MLIR runs it: the judge for meshdsl's results.

Nothing here imports meshdsl, so the two cannot share a mistake. A failed MLIR assertion kills its process,
so each run is a fork of one server, which is this file run as a script and has MLIR already imported.
"""

import atexit
import ctypes
import functools
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from pathlib import Path

import ml_dtypes
import numpy as np
from mlir import ir
from mlir.dialects import arith, llvm, memref, scf
from mlir.dialects.transform import interpreter
from mlir.execution_engine import ExecutionEngine
from mlir.passmanager import PassManager


class SequentialError(Exception):
    """The program was refused, crashed or ran out of time."""


def run_sequential(text, *args, entry=None, timeout=60):
    """Call the function `entry` of the module `text` on NumPy arrays and scalars.

    Returns nothing, an array or a tuple of arrays, as the function does; a scalar is a 0-d array. Memref
    arguments are updated in place, and tensor arguments never change. `entry` defaults to the one function
    that no other calls. Sharding annotations are ignored.

    Upstream cannot lower `tensor.gather`, `tensor.scatter` or `linalg.softmax` on memrefs, so they are
    refused. Temporaries are not freed until the run ends, and subscripts are not checked.
    """
    with _lock, tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "request").write_bytes(pickle.dumps((text, args, entry)))
        status = _submit(folder, timeout)
        if status == -signal.SIGALRM:
            raise SequentialError(f"The sequential program did not finish in {timeout} s.")
        if status != 0:
            how = f"died of {signal.Signals(-status).name}" if status < 0 else "failed"
            log = (folder / "log").read_text(errors="replace")
            raise SequentialError(f"The sequential program {how}:\n{log}")
        results, changed = pickle.loads((folder / "reply").read_bytes())
    for position, array in changed.items():
        args[position][...] = array
    if len(results) > 1:
        return tuple(results)
    return results[0] if results else None


# The server

_lock = threading.Lock()


@functools.cache
def _server():
    server = subprocess.Popen(
        [sys.executable, "-P", "-u", __file__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},  # Forking is only safe without threads.
    )
    atexit.register(server.communicate)
    return server


def _submit(folder, timeout):
    """Have the server run the request in `folder`, and return the exit code of the fork that did."""
    server = _server()
    try:
        print(timeout, folder, file=server.stdin, flush=True)
        return int(server.stdout.readline())
    except BaseException:
        # After an interrupt, this request's answer would be taken for the next one's.
        server.kill()
        _server.cache_clear()
        raise


def _serve():
    _run("func.func @warm_up() { return }", (), None)  # The forks inherit what this loads.
    for line in sys.stdin:
        timeout, folder = line.rstrip("\n").split(" ", 1)
        child = os.fork()
        if child == 0:
            signal.setitimer(signal.ITIMER_REAL, float(timeout))
            os._exit(_answer(Path(folder)))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


def _answer(folder):
    log = os.open(folder / "log", os.O_WRONLY | os.O_CREAT)
    os.dup2(log, 1)
    os.dup2(log, 2)
    try:
        reply = _run(*pickle.loads((folder / "request").read_bytes()))
        (folder / "reply").write_bytes(pickle.dumps(reply))
    except Exception as error:
        traceback.print_exception(error, limit=0 if isinstance(error, SequentialError) else None)
        return 1
    return 0


def _run(text, args, entry):
    """Return the results, and the memref arguments that changed by their position."""
    module = ir.Module.parse(text)
    function = _entry(module, entry)
    name, inputs = function.name.value, function.type.inputs
    if len(args) != len(inputs):
        raise SequentialError(f"@{name} takes {len(inputs)} arguments, but was given {len(args)}.")
    buffers = [_buffer(position, arg, inputs[position]) for position, arg in enumerate(args)]

    _bufferize(module)
    outputs = _entry(module, name).type.results
    _lower(module)
    results = _call(module, name, inputs, buffers, outputs)

    return results, {
        position: buffer
        for position, buffer in enumerate(buffers)
        if isinstance(inputs[position], ir.MemRefType)
        and buffer.tobytes() != np.asarray(args[position]).tobytes()
    }


def _entry(module, name):
    functions = {op.name.value: op for op in _find(module, "func.func") if not op.is_external}
    if name is None:
        called = {call.attributes["callee"].value for call in _find(module, "func.call")}
        roots = functions.keys() - called
        name = roots.pop() if len(roots) == 1 else None
    if name not in functions:
        raise SequentialError(f"Pass one of {sorted(functions)} as entry.")
    return functions[name]


def _find(module, *names):
    found = []

    def visit(op):
        if op.name in names:
            found.append(op.opview)
        return ir.WalkResult.ADVANCE

    module.operation.walk(visit)
    return found


# Lowering

# Upstream lowers these linalg ops through the transform dialect only.
_DECOMPOSE = """
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    %softmax = transform.structured.match ops{["linalg.softmax"]} in %root
      : (!transform.any_op) -> !transform.any_op
    transform.structured.decompose_interface %softmax : (!transform.any_op) -> !transform.any_op
    %pack = transform.structured.match ops{["linalg.pack"]} in %root
      : (!transform.any_op) -> !transform.op<"linalg.pack">
    transform.structured.lower_pack %pack {lowerPadLikeWithInsertSlice = false}
      : (!transform.op<"linalg.pack">)
      -> (!transform.op<"tensor.pad">, !transform.op<"tensor.expand_shape">,
          !transform.op<"linalg.transpose">)
    %unpack = transform.structured.match ops{["linalg.unpack"]} in %root
      : (!transform.any_op) -> !transform.op<"linalg.unpack">
    transform.structured.lower_unpack %unpack {lowerUnpadLikeWithExtractSlice = false}
      : (!transform.op<"linalg.unpack">)
      -> (!transform.op<"tensor.empty">, !transform.op<"linalg.transpose">,
          !transform.op<"tensor.collapse_shape">, !transform.op<"tensor.extract_slice">)
    transform.yield
  }
}
"""


def _passes(module, *passes):
    PassManager.parse(f"builtin.module({','.join(passes)})").run(module.operation)


def _bufferize(module):
    for op in _find(module, "tensor.gather", "tensor.scatter"):
        raise SequentialError(f"Upstream MLIR cannot lower {op.operation.name}. Compare with NumPy instead.")
    if any(not op.results for op in _find(module, "linalg.softmax")):
        raise SequentialError("Upstream MLIR cannot lower linalg.softmax on memrefs. Use tensors instead.")
    for op in _find(module, "shard.shard"):
        op.result.replace_all_uses_with(op.operands[0])
        op.operation.erase()
    for op in _find(module, "shard.sharding", "shard.grid"):
        op.operation.erase()
    if _find(module, "linalg.softmax", "linalg.pack", "linalg.unpack"):
        script = ir.Module.parse(_DECOMPOSE)
        interpreter.apply_named_sequence(module, script.body.operations[0], script)
    _passes(
        module,
        "lower-affine",
        "convert-elementwise-to-linalg",
        "one-shot-bufferize{bufferize-function-boundaries allow-return-allocs-from-loops"
        " function-boundary-type-conversion=identity-layout-map}",
        "convert-bufferization-to-memref",
        "convert-linalg-to-loops",
    )


def _lower(module):
    for op in _find(module, "memref.dma_start"):
        _copy_synchronously(op)
    for op in _find(module, "memref.dma_start", "memref.dma_wait"):
        op.operation.erase()
    for op in _find(module, "memref.load", "memref.store"):
        if str(op.memref.type.element_type) == "i1":
            _access_by_address(op)
    _passes(
        module,
        "scf-forall-to-for",
        "expand-realloc",
        "expand-strided-metadata",
        "affine-expand-index-ops",
        "lower-affine",
        "convert-complex-to-standard",
        "convert-math-to-funcs",
        "convert-scf-to-cf",
        "func.func(convert-math-to-llvm)",
        "convert-math-to-libm",
        *(f"convert-{dialect}-to-llvm" for dialect in ("vector", "complex", "arith", "index", "ub")),
        "finalize-memref-to-llvm",
        "convert-func-to-llvm",
        "convert-cf-to-llvm",
        "reconcile-unrealized-casts",
    )


def _access_by_address(op):
    """Replace a load or store of `i1`, on which a patch in the MLIR wheel aborts. An `i1` takes a byte."""
    with ir.InsertionPoint(op):
        layout = memref.ExtractStridedMetadataOp(op.memref)
        address = arith.addi(memref.extract_aligned_pointer_as_index(op.memref), layout.offset)
        for subscript, stride in zip(op.indices, layout.strides, strict=True):
            address = arith.addi(address, arith.muli(subscript, stride))
        address = arith.index_cast(ir.IntegerType.get_signless(64), address)
        pointer = llvm.inttoptr(llvm.PointerType.get(), address)
        if isinstance(op, memref.LoadOp):
            op.result.replace_all_uses_with(llvm.load(op.result.type, pointer))
        else:
            llvm.store(op.value, pointer)
    op.operation.erase()


def _copy_synchronously(dma):
    """Put a copy loop before a `memref.dma_start`, for which upstream has no lowering.

    Elements are counted in row-major order. A stride applies to the side in the slower (lower-numbered)
    memory space, and to the source if the spaces are equal.
    """
    operands = iter(dma.operands)

    def subscripted():
        buffer = next(operands)
        return buffer, [next(operands) for _ in range(buffer.type.rank)]

    def constant(value):
        return arith.constant(ir.IndexType.get(), value)

    def space(buffer):
        return 0 if buffer.type.memory_space is None else buffer.type.memory_space.value

    def advance(buffer, start, distance):
        """The subscripts of the element that lies `distance` after `start`."""
        subscripts = []
        for dimension in reversed(range(len(start))):
            size = memref.dim(buffer, constant(dimension))
            total = arith.addi(start[dimension], distance)
            subscripts.insert(0, arith.remui(total, size))
            distance = arith.divui(total, size)
        return subscripts

    (source, source_start), (target, target_start) = subscripted(), subscripted()
    count, _tag, striding = next(operands), subscripted(), list(operands)
    with ir.InsertionPoint(dma):
        loop = scf.ForOp(constant(0), count, constant(1))
    with ir.InsertionPoint(loop.body):
        dense = strided = loop.induction_variable
        if striding:
            stride, run = striding
            strided = arith.addi(arith.muli(arith.divui(dense, run), stride), arith.remui(dense, run))
        read, written = (strided, dense) if space(source) <= space(target) else (dense, strided)
        element = memref.load(source, advance(source, source_start, read))
        memref.store(element, target, advance(target, target_start, written))
        scf.yield_([])


# Calling

_DTYPES = {
    "i1": np.bool_,
    "index": np.int64,
    "bf16": ml_dtypes.bfloat16,
    "complex<f32>": np.complex64,
    "complex<f64>": np.complex128,
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"{sign}i{bits}": f"int{bits}" for sign in ("", "s") for bits in (8, 16, 32, 64)},
    **{f"ui{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}


def _dtype(type_):
    return np.dtype(_DTYPES[str(type_.element_type if isinstance(type_, ir.ShapedType) else type_)])


def _buffer(position, arg, type_):
    """A private, row-major copy of an argument."""
    dtype = _dtype(type_)
    if not isinstance(type_, ir.ShapedType):
        buffer = np.array(arg, dtype)
        fits = buffer.ndim == 0 and (dtype.kind not in "biu" or buffer == arg)
    else:
        buffer = np.array(arg, None if hasattr(arg, "dtype") else dtype, order="C")
        signless = buffer.dtype.kind in "iu" and str(type_.element_type) == f"i{8 * buffer.itemsize}"
        fits = (buffer.dtype == dtype or signless) and _agree(type_.shape, buffer.shape)
    if not fits:
        given = np.asarray(arg)
        raise SequentialError(f"Argument {position} is {type_}, but got {given.dtype}{list(given.shape)}.")
    if isinstance(type_, ir.MemRefType) and buffer.size:
        strides, offset = type_.get_strides_and_offset()
        if not _agree([offset, *strides], [0, *_strides(buffer)]):
            raise SequentialError(f"Argument {position} is {type_}, but only row-major layouts are passed.")
    return buffer


def _agree(declared, actual):
    dynamic = ir.ShapedType.get_dynamic_size()
    return len(declared) == len(actual) and all(
        wanted in (dynamic, given) for wanted, given in zip(declared, actual, strict=True)
    )


def _strides(array):
    return [stride // array.itemsize for stride in array.strides]


def _call(module, name, inputs, buffers, outputs):
    """Call through the engine's packed interface: a pointer to each scalar, then one to the results."""
    support = next((Path(ir.__file__).parent / "lib").glob("libmlir_c_runner_utils.*"))
    engine = ExecutionEngine(module, opt_level=0, shared_libs=[str(support)])
    address = engine.raw_lookup(name)
    if not address:
        raise SequentialError(f"@{name} could not be linked.")

    cells = []
    for type_, buffer in zip(inputs, buffers, strict=True):
        if isinstance(type_, ir.ShapedType):
            descriptor = [buffer.ctypes.data, buffer.ctypes.data, 0, *buffer.shape, *_strides(buffer)]
            cells += [np.array(field, np.int64) for field in descriptor]
        else:
            cells.append(buffer)
    fields = [
        (
            f"result{i}",
            (np.int64, (3 + 2 * type_.rank,)) if isinstance(type_, ir.MemRefType) else _dtype(type_),
        )
        for i, type_ in enumerate(outputs)
    ]
    returned = np.zeros((), np.dtype(fields, align=True))
    pointers = np.array([cell.ctypes.data for cell in [*cells, returned]], np.uintp)
    ctypes.CFUNCTYPE(None, ctypes.c_void_p)(address)(pointers.ctypes.data)
    return [_result(returned[f"result{i}"], type_) for i, type_ in enumerate(outputs)]


def _result(field, type_):
    if not isinstance(type_, ir.MemRefType):
        return field.copy()
    dtype = _dtype(type_)
    _allocated, aligned, offset, *layout = field.tolist()
    shape, strides = layout[: type_.rank], layout[type_.rank :]
    if 0 in shape:
        return np.empty(shape, dtype)
    span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    memory = ctypes.string_at(aligned + offset * dtype.itemsize, span * dtype.itemsize)
    return np.ndarray(shape, dtype, memory, strides=[stride * dtype.itemsize for stride in strides]).copy()


if __name__ == "__main__":
    with ir.Context() as context, ir.Location.unknown():
        context.enable_multithreading(False)
        _serve()
