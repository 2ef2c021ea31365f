"""Kernels described by their subscripts, as MLIR and as NumPy, and other processors to compile them for."""

from dataclasses import dataclass

import numpy as np
import pytest

from meshdsl.lowering import hardware
from meshdsl.lowering.compiler import default_script
from meshdsl.lowering.stages import bufferize, lower_to_loops, to_native_code
from meshdsl.runtime import run as running
from meshdsl.support.element_types import DTYPES
from tests.runtime.jobs import TIME_LIMIT, local_job

PRODUCT = "%p = arith.mulf %a, %b : ELEMENT\n%r = arith.addf %o, %p : ELEMENT"


@dataclass
class Kernel:
    """`subscripts` are like `"n, 2*h+i; i, f; n, h, f"`, the output's last. `sizes` has each loop's."""

    subscripts: str
    sizes: dict
    element: str = "f32"

    def __post_init__(self):
        self.operands = [
            [x for x in each.replace(" ", "").split(",") if x] for each in self.subscripts.split(";")
        ]
        last = {loop: size - 1 for loop, size in self.sizes.items()}
        self.shapes = [[eval(each, {}, last) + 1 for each in operand] for operand in self.operands]
        self.types = ["x".join(map(str, [*shape, self.element])) for shape in self.shapes]

    def text(self, result, values, body):
        """Its elements are `%a`, `%b`, ... `%o`, and the body defines `%r`. An empty body copies."""
        maps = ", ".join(f"affine_map<({', '.join(self.sizes)}) -> ({', '.join(x)})>" for x in self.operands)
        kinds = ", ".join('"parallel"' if x in self.operands[-1] else '"reduction"' for x in self.sizes)
        *inputs, output = (f"tensor<{each}>" for each in self.types)
        names = [*"abcde"[: len(inputs)], "o"]
        elements = ", ".join(
            f"%{x}: {kind.split('x')[-1]}" for x, kind in zip(names, self.types, strict=True)
        )
        return f"""{result} = linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}
            ins({", ".join(values[:-1])} : {", ".join(inputs)}) outs({values[-1]} : {output}) {{
          ^bb0({elements}):
            {body.replace("ELEMENT", self.element)}
            linalg.yield {"%r" if body else "%a"} : {self.element}
          }} -> {output}
        """

    def filled(self, name, value):
        kind = f"tensor<{self.types[-1]}>"
        return f"""{name}_value = arith.constant {value} : {self.element}
          {name}_empty = tensor.empty() : {kind}
          {name} = linalg.fill ins({name}_value : {self.element}) outs({name}_empty : {kind}) -> {kind}
        """

    def random(self, operand):
        return (
            np.random.default_rng(operand).integers(-4, 5, self.shapes[operand]).astype(DTYPES[self.element])
        )

    def spread(self, *inputs):
        """Each input's element in each iteration."""
        grid = dict(zip(self.sizes, np.ix_(*map(range, self.sizes.values())), strict=True))
        return [
            x[tuple(eval(at, {}, grid) for at in each)]
            for x, each in zip(inputs, self.operands, strict=False)
        ]

    def reduced(self, terms, combine=np.sum):
        loops, kept = list(self.sizes), self.operands[-1]
        order = [loops.index(each) for each in kept + [x for x in loops if x not in kept]]
        whole = np.broadcast_to(terms, list(self.sizes.values())).transpose(order)
        return combine(whole, axis=tuple(range(len(kept), len(loops))))


class Program:
    """Collects many kernels, so that one compilation checks them all."""

    def __init__(self):
        self.code, self.inputs, self.results, self.args, self.expected = "", {}, {}, [], []

    def argument(self, array, kind):
        self.inputs[name := f"x{len(self.args)}"] = kind
        self.args.append(array)
        return f"%{name}"

    def result(self, expected, kind):
        """The name under which to define it."""
        self.results[name := f"y{len(self.expected)}"] = kind
        self.expected.append(expected)
        return f"%{name}_end"

    @property
    def job(self):
        return local_job(self.code, inputs=self.inputs, results=self.results)

    def buffers(self):
        return bufferize(self.job.spmd_ir, self.job.entry)

    def loops(self):
        return lower_to_loops(self.buffers()).text

    def apply(self, kernel, inputs, body, start=None):
        """Add a kernel whose output is fresh, or filled with `start`, and give its result's name."""
        name = f"%t{len(self.code)}"
        fresh = f"{name}_start = tensor.empty() : tensor<{kernel.types[-1]}>\n"
        self.code += fresh if start is None else kernel.filled(f"{name}_start", start)
        self.code += kernel.text(name, [*inputs, f"{name}_start"], body)
        return name

    def expect(self, name, kernel, expected):
        kind = f"tensor<{kernel.types[-1]}>"
        self.code += f"{self.result(expected, kernel.types[-1])} = tensor.cast {name} : {kind} to {kind}\n"

    def given(self, kernel, *arrays):
        return [self.argument(*each) for each in zip(arrays, kernel.types, strict=False)]

    def check(self, tolerance=0):
        results = running.run(self.job, self.args, timeout=TIME_LIMIT)
        results = results if isinstance(results, tuple) else [results]
        for number, (actual, expected) in enumerate(zip(results, self.expected, strict=True)):
            np.testing.assert_allclose(actual, expected, tolerance, tolerance, err_msg=f"result {number}")


def compile_for(monkeypatch, features):
    """Use another processor's vectors and a tiny cache. LLVM makes this machine's instructions of them."""

    def in_this_process(spmd_ir, entry, variant, script):
        try:
            hardware.hardware.cache_clear()
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(hardware, "processor", lambda: features)
                patch.setattr(hardware, "_cache_bytes", lambda: 2**15)
                return to_native_code(spmd_ir, entry, variant, script or default_script())
        finally:
            hardware.hardware.cache_clear()

    monkeypatch.setattr("meshdsl.runtime.local.running.compile_spmd", in_this_process)
