"""Run StableHLO's own tests on two ranks, and count those that are right, close, refused and wrong.

python -m tests.conformance.stablehlo_suite CHECKOUT [PATTERN]

CHECKOUT is a copy of openxla/stablehlo, and PATTERN a regular expression for the names of the tests to run.
"""

import re
import sys
from collections import Counter
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np
from jaxlib.mlir import ir
from ml_dtypes import finfo

import meshdsl as md
from meshdsl.errors import Location
from meshdsl.frontends.stablehlo import jaxlib_reader
from meshdsl.frontends.stablehlo.elementwise import dense_array
from meshdsl.frontends.stablehlo.hlo import HloBlock, HloFunction
from meshdsl.frontends.stablehlo.importer import entry_function, import_function
from meshdsl.mlir.context import mlir_context
from meshdsl.support.element_types import DTYPES
from tests.harness import as_tuple, fast_links

FOLDERS = ("stablehlo/tests/interpret", "stablehlo/testdata")
TESTS_IN_A_LAUNCH = 40
CHECK = re.compile(
    r"check\.(?P<kind>expect_(?:eq|almost_eq|close))(?:_const)?\s+(?P<actual>%[\w#]+),\s*"
    r"(?P<expected>%[\w#]+|dense<[^>]*>)[^:]*:\s*(?P<type>tensor<.*>)(?P<rest>.*)"
)
OUTCOMES = ("right", "close", "refused", "wrong")
UNLIKE_XLA = "reduce_precision_op_test_f64_zero_mantissa_bits"
"""It wants infinity for NaN. JAX gives NaN, and is the judge."""


@dataclass
class Case:
    name: str
    body: HloBlock
    inputs: list
    checks: list
    """For each result, the kind of check and the expected array."""


def without_check_dialect(text):
    """jaxlib lacks that dialect, so its ops become the custom calls that the other tests use."""

    def call(found):
        type, expected, prefix = found["type"].split(", tensor")[0], found["expected"], ""
        if expected.startswith("dense"):
            name = f"%expected{found.start()}"
            prefix, expected = f"{name} = stablehlo.constant {expected} : {type}\n", name
        tolerance = re.search(r"tolerance = ([\d.e-]+)", found[0])
        return (
            f"{prefix}stablehlo.custom_call @check.{found['kind']}({found['actual']}, {expected}) "
            f"{{has_side_effect = true, tolerance = {tolerance[1] if tolerance else 0.0001} : f64}} "
            f": ({type}, {type}) -> ()"
        )

    return CHECK.sub(call, text)


def contents(body, value):
    with mlir_context():
        data = dense_array(body.definition(value)["value"]) if value.size else np.zeros(0)
    return np.array(np.broadcast_to(data, value.shape) if data.size else data.reshape(value.shape)).astype(
        DTYPES[value.element]
    )


def case_of(name, functions, entry):
    """What the test takes from `@inputs` becomes arguments, so that nothing is folded away."""
    body, inputs = functions[entry].body, []
    for op in [op for op in body.ops if op.attributes.get("callee") == "inputs"]:
        body.ops.remove(op)
        body.arguments += op.results
        inputs = functions["inputs"].body.returned
    _, body = entry_function(functions, name, entry)
    checks = [op for op in body.ops if op.attributes.get("call_target_name", "").startswith("check.")]
    rest = [op for op in body.ops if op not in checks]
    function = replace(
        functions[entry], body=HloBlock(body.arguments, rest, [op.operands[0] for op in checks])
    )
    case = Case(name, entry_function({entry: function}, name, entry)[1], [], [])
    function_of([case])
    case.inputs = [contents(functions["inputs"].body, each) for each in inputs]
    case.checks = [(op, contents(body, op.operands[1])) for op in checks]
    if entry == UNLIKE_XLA:
        case.checks[0][1].fill(np.nan)
    return case


def cases_in(checkout, pattern, report):
    context = jaxlib_reader.context()
    for path in (path for folder in FOLDERS for path in sorted((checkout / folder).rglob("*.mlir"))):
        label = str(path.relative_to(checkout / "stablehlo"))
        for text in re.split(r"^// -----", path.read_text(), flags=re.M) if re.search(pattern, label) else ():
            parts = re.split(r"func\.func (?:public |private )?@(\w+)", text)
            entries = [name for name, body in zip(parts[1::2], parts[2::2], strict=True) if "check." in body]
            # The rest of this folder repeats other tests.
            for entry in entries if "quant." in text or path.parent.name != "quantized" else ():
                name = f"{label}:{entry}"
                try:
                    with context, ir.Location.unknown():
                        functions = jaxlib_reader.JaxlibReader(
                            without_check_dialect(text).encode(), name
                        ).functions()
                    if entry not in functions:
                        raise md.Error("the test is a module of several processes")
                    yield case_of(name, functions, entry)
                except md.Error as error:
                    report("refused", name, error.message)
                except Exception as error:
                    report("wrong", name, repr(error))


def function_of(cases):
    body = HloBlock(
        *([each for case in cases for each in getattr(case.body, part)] for part in vars(cases[0].body))
    )
    for at, argument in enumerate(body.arguments):
        argument.name = f"arg{at}"
    for op in body.ops:
        for value in op.results:
            value.name = ""
    taken, given = len(body.arguments), len(body.returned)
    function = HloFunction("main", body, [""] * given, [{}] * taken, [{}] * given, Location("suite"), True)
    return import_function(function, body, "suite")


def last_places(actual, expected):
    """How many floats lie between the two."""

    def ordinal(values):
        size = np.abs(values).view(f"i{values.itemsize}").astype(object)
        return np.where(np.signbit(values), -size, size)

    return np.abs(ordinal(actual) - ordinal(expected))


def misses(check, actual, expected):
    """Where the check fails, by the rules of StableHLO's interpreter."""
    if expected.dtype.kind == "c":
        return misses(check, actual.real, expected.real) | misses(check, actual.imag, expected.imag)
    if expected.dtype.kind in "iub":
        return actual != expected
    is_finite, near = np.isfinite(actual) & np.isfinite(expected), False
    if check["call_target_name"] == "check.expect_close":
        near = last_places(actual, expected) <= 3
    elif check["call_target_name"] == "check.expect_almost_eq":
        near = np.abs(actual.astype(float) - expected.astype(float)) <= check.attributes.get(
            "tolerance", 1e-3
        )
    return ~((actual == expected) | (np.isnan(actual) & np.isnan(expected)) | (is_finite & near))


def is_close(actual, expected, bad):
    """Within 8 roundings of the largest element, as where a sum is taken in another order."""
    if expected.dtype.kind in "iub":
        return False
    size = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return (np.abs(actual[bad] - expected[bad]) <= 8 * finfo(expected.dtype).eps * size).all()


def run(cases, report):
    try:
        plan = md.plan(md.Program(function_of(cases)), fast_links(2).mesh(x=2))
        results = iter(as_tuple(plan.run(*(each for case in cases for each in case.inputs), timeout=900)))
    except Exception as error:
        if len(cases) == 1:
            return report("wrong", cases[0].name, repr(error))
        run(cases[: len(cases) // 2], report)
        return run(cases[len(cases) // 2 :], report)
    for case in cases:
        outcome, faults = "right", []
        for check, expected in case.checks:
            actual, expected = np.ravel(next(results)), expected.ravel()
            if (bad := misses(check, actual, expected)).any():
                outcome = "close" if outcome != "wrong" and is_close(actual, expected, bad) else "wrong"
                faults.append(f"{bad.sum()} of {bad.size}: {actual[bad][:4]} for {expected[bad][:4]}")
        report(outcome, case.name, "; ".join(faults))
    return None


def main(checkout, pattern=""):
    counts = Counter()

    def report(outcome, name, why):
        counts[outcome] += 1
        print(outcome, name, why.split("\n")[0][:300], flush=True)

    cases = cases_in(Path(checkout), pattern, report)
    with np.errstate(all="ignore"):
        while batch := list(islice(cases, TESTS_IN_A_LAUNCH)):
            run(batch, report)
    print(", ".join(f"{counts[outcome]} {outcome}" for outcome in OUTCOMES))
    return bool(counts["wrong"])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
