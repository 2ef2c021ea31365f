"""An index that is known only at run time, and lies outside its array, is an error."""

from functools import partial

import numpy as np
import pytest

import meshdsl as md
from tests.harness import TIME_LIMIT, check, check_plan, mesh_of
from tests.programs.texts import function, generic
from tests.sequential import run_sequential

T, KEYS, M = "tensor<40x3xf64>", "tensor<4x1xindex>", "memref<40x3xf64>"
ON_TENSORS, ON_MEMREFS = (f"%t: {type}, %keys: {KEYS}" for type in (T, M))
KEY = f"%key = tensor.extract %keys[%c2, %c0] : {KEYS}\n"


def for_each_key(body):
    loop = f"scf.for %i = %c0 to %c4 step %c1 {{ %key = tensor.extract %keys[%i, %c0] : {KEYS}\n{body} }}"
    return function(ON_MEMREFS, "%one = arith.constant 1.0 : f64\n" + loop)


def odd_keys_only(body):
    return for_each_key(f"%odd = arith.index_cast %key : index to i1 scf.if %odd {{ {body} }}")


STORE = f"memref.store %one, %t[%key, %c1] : {M}"
LOAD = f"%x = memref.load %t[%key, %c1] : {M} memref.store %x, %t[%i, %c0] : {M}"

PROGRAMS = {
    "gather": function(
        ON_TENSORS,
        f"%r = tensor.gather %t[%keys] gather_dims([0]) : ({T}, {KEYS}) -> tensor<4x3xf64>",
        "%r : tensor<4x3xf64>",
    ),
    "scatter": function(
        ON_TENSORS,
        f"""%u = arith.constant dense<7.0> : tensor<4x3xf64>
        %r = tensor.scatter %u into %t[%keys] scatter_dims([0]) unique
          : (tensor<4x3xf64>, {T}, {KEYS}) -> {T}""",
        f"%r : {T}",
    ),
    "extract in a generic": function(
        ON_TENSORS,
        "%e = tensor.empty() : tensor<4xf64> %r = "
        + generic(
            "i",
            [("%keys", KEYS, "i, 0")],
            [("%e", "tensor<4xf64>", "i")],
            f"%x = tensor.extract %t[%in0, %c1] : {T} linalg.yield %x : f64",
        ),
        "%r : tensor<4xf64>",
    ),
    "one element": function(ON_TENSORS, f"{KEY} %r = tensor.extract %t[%key, %c1] : {T}", "%r : f64"),
    "one insertion": function(
        ON_TENSORS,
        f"{KEY} %one = arith.constant 1.0 : f64 %r = tensor.insert %one into %t[%key, %c1] : {T}",
        f"%r : {T}",
    ),
    "a row": function(
        ON_TENSORS,
        f"{KEY} %r = tensor.extract_slice %t[%key, 0] [1, 3] [1, 1] : {T} to tensor<3xf64>",
        "%r : tensor<3xf64>",
    ),
    "a slice": function(
        ON_TENSORS,
        f"{KEY} %r = tensor.extract_slice %t[%key, 0] [9, 3] [1, 1] : {T} to tensor<9x3xf64>",
        "%r : tensor<9x3xf64>",
    ),
    "an inserted slice": function(
        ON_TENSORS,
        f"""{KEY} %u = arith.constant dense<7.0> : tensor<9x3xf64>
        %r = tensor.insert_slice %u into %t[%key, 0] [9, 3] [1, 1] : tensor<9x3xf64> into {T}""",
        f"%r : {T}",
    ),
    "a subview": function(
        ON_MEMREFS,
        f"""{KEY} %one = arith.constant 1.0 : f64
        %v = memref.subview %t[%key, 0] [9, 3] [1, 1] : {M} to memref<9x3xf64, strided<[3, 1], offset: ?>>
        linalg.fill ins(%one : f64) outs(%v : memref<9x3xf64, strided<[3, 1], offset: ?>>)""",
    ),
    "an element of a slice": function(
        ON_TENSORS,
        f"""{KEY} %part = tensor.extract_slice %t[1, 0] [31, 3] [1, 1] : {T} to tensor<31x3xf64>
        %r = tensor.extract %part[%key, %c1] : tensor<31x3xf64>""",
        "%r : f64",
    ),
    "a slice of a slice": function(
        ON_TENSORS,
        f"""{KEY} %part = tensor.extract_slice %t[1, 0] [32, 3] [1, 1] : {T} to tensor<32x3xf64>
        %r = tensor.extract_slice %part[%key, 0] [2, 3] [1, 1] : tensor<32x3xf64> to tensor<2x3xf64>""",
        "%r : tensor<2x3xf64>",
    ),
    "stores": for_each_key(STORE),
    "loads of what is written": for_each_key(f"{LOAD} {STORE}"),
    "stores in a branch": odd_keys_only(STORE),
    "loads in a branch": odd_keys_only(LOAD),
    "a loop up to the key": function(
        ON_MEMREFS,
        f"""{KEY} %one = arith.constant 1.0 : f64 %end = arith.addi %key, %c1 : index
        %start = arith.minsi %key, %c0 : index
        scf.for %i = %start to %end step %c1 {{ memref.store %one, %t[%i, %c1] : {M} }}""",
    ),
    "loads in a loop of unknown length": for_each_key(
        f"""%n = arith.minui %key, %c2 : index
        scf.for %j = %c0 to %n step %c1 {{ %x = memref.load %t[%key, %c2] : {M}
        memref.store %x, %t[%i, %j] : {M} }}"""
    ),
}


def running_whole(text):
    return text.replace("\nreturn", "\ncf.br ^last\n^last: return")


def table():
    return np.arange(120.0).reshape(40, 3)


def keys(third):
    return np.array([[5], [19], [third], [8]])


def scattered(t, keys):
    result = t.copy()
    result[keys[:, 0]] = 7
    return result


UNKNOWN_UPSTREAM = {"gather": lambda t, keys: t[keys[:, 0]], "scatter": scattered}
CASES = [
    *((name, "split", (41, -1)[at % 2]) for at, name in enumerate(PROGRAMS) if "of a slice" not in name),
    *(("a slice of a slice", "split", 31), ("an element of a slice", "split", 31)),
    *(("gather", "replicated", -1), ("a slice", "replicated", 32)),
    *(("gather", "whole", -1), ("scatter", "whole", 40), ("a subview", "whole", 32)),
]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "form", "key"), CASES)
def test_an_index_outside_its_array_is_an_error(name, form, key):
    text, mesh = PROGRAMS[name], mesh_of(x=2)
    program = md.Program.parse(running_whole(text) if form == "whole" else text)
    plan = md.plan(program, mesh, mesh.shard("t", "x" if form == "split" else None, None))
    check_plan(plan, UNKNOWN_UPSTREAM.get(name, partial(run_sequential, text)), [table(), keys(30)])
    with pytest.raises(md.Error, match=r"<program>:\d+: .* is not in 0 to"):
        plan.run(table(), keys(key), timeout=TIME_LIMIT)


@pytest.mark.parametrize("name", ["stores in a branch", "loads in a branch"])
def test_an_index_that_is_never_used_may_be_anything(name):
    text, mesh = PROGRAMS[name], mesh_of(x=2)
    check(text, mesh, mesh.shard("t", "x", None), args=[table(), np.array([[-2], [39], [2**62], [40]])])


def test_a_clamped_index_needs_no_check():
    clamped = "%low = arith.maxsi %key, %c0 : index %at = arith.minsi %low, %c9 : index"
    text = PROGRAMS["a slice"].replace(KEY, KEY + clamped).replace("%t[%key", "%t[%at")
    text = text.replace("{ ", "{ %c9 = arith.constant 9 : index ", 1)
    plans = [md.plan(md.Program.parse(each), mesh_of(x=2)) for each in (PROGRAMS["a slice"], text)]
    assert [plan.payload_ir.count("cf.assert") for plan in plans] == [1, 0]


def test_a_function_that_runs_whole_takes_only_contiguous_memrefs():
    md.Program.parse(running_whole(function("%a: memref<4x4xf32, strided<[?, 1], offset: ?>>", "")))
    with pytest.raises(md.Error, match=r'"a" can.t have this layout'):
        md.Program.parse(running_whole(function("%a: memref<4x4xf32, strided<[8, 2]>>", "")))
