"""Hold NumPy's ufuncs and functions, traced and run on two ranks, against NumPy itself.

python -m tests.conformance.numpy_sweep [--match REGEX] [--dtypes f4,c8]
"""

import argparse
import inspect
import re
from collections import Counter
from itertools import groupby

import numpy as np
from scipy import special

import meshdsl as md
from meshdsl.frontends.numpy.tracer import traced_function
from meshdsl.support.child_errors import ToolError
from tests.conformance.numpy_cases import DTYPES, all_cases, arrays
from tests.frontends.numpy.checking import flat, on_numpy
from tests.harness import TIME_LIMIT, as_tuple, fast_links

BATCH = 60
ULPS = {"exact": 0, "signless": 0, "ulps": 4, "modulus": 16, "cancelling": 4, "sum": 16}


def program_of(cases):
    """A function that makes the calls, which are of one type, and its arguments by name."""
    codes = [compile(each.text, each.text, "eval") for each in cases]
    words = {word for each in codes for word in each.co_names}
    given = {name: each for name, each in arrays(cases[0].dtype).items() if name in words}

    def function(*args):
        scope = {
            "np": np,
            "special": special,
            "T": np.dtype(cases[0].dtype),
            **dict(zip(given, args, strict=True)),
        }
        return [eval(each, scope) for each in codes]

    kind = inspect.Parameter.POSITIONAL_ONLY
    function.__signature__ = inspect.Signature([inspect.Parameter(name, kind) for name in given])
    return function, given


def numpys(case, extended=False):
    """Its results, or None if NumPy raises. With `extended`, from floats in the widest precision."""
    function, given = program_of([case])
    wider = {"f": np.longdouble, "c": np.clongdouble} if extended else {}
    try:
        results = on_numpy(
            function, *(each.astype(wider.get(each.dtype.kind, each.dtype)) for each in given.values())
        )
    except (TypeError, ValueError, IndexError, ArithmeticError):
        return None
    return [np.asarray(each) for each in flat(results)]


def differences(actual, expected, case):
    """Where floats differ. NaN and infinities must agree, and for `exact` and `ulps` the signs of zeros.

    The units in the last place are those of each part, or else of the `modulus`, which may be infinite.
    For what is `cancelling` they are at least those of 1, and for a `sum` those of the largest result too,
    in the precision of its terms.
    """
    rule, sizes = case.rule, np.nan_to_num(abs(expected), nan=0, posinf=0)
    scale = {"modulus": sizes, "cancelling": np.maximum(sizes, 1), "sum": sizes.max(initial=1)}.get(rule)
    info, wrong = np.finfo(actual.dtype), np.zeros(actual.shape, bool)
    eps = max(info.eps, np.finfo(case.dtype).eps) if rule == "sum" and case.dtype[0] in "fc" else info.eps
    for ours, theirs in ((actual.real, expected.real), (actual.imag, expected.imag)):
        unit = np.maximum(eps * (abs(theirs) if scale is None else scale), info.smallest_subnormal)
        close = (ours == theirs) | (np.isfinite(theirs) & (abs(ours - theirs) <= ULPS[rule] * unit))
        if rule in ("exact", "ulps"):
            close &= (np.signbit(ours) == np.signbit(theirs)) & ((ours == 0) <= (abs(theirs) <= 4 * unit))
        wrong |= ~(close | (np.isnan(ours) & np.isnan(theirs)))
    return wrong & ~(np.isinf(actual) & np.isinf(expected)) if rule == "modulus" else wrong


@np.errstate(all="ignore")
def fault(case, results):
    """What is wrong with them, if anything. An inexact result may be nearer to the truth than NumPy's."""
    expected = numpys(case)
    if expected is None:
        return "NumPy raises"
    precise = numpys(case, extended=True) if ULPS[case.rule] else None
    if case.text == "np.log1p(x)" and case.dtype[0] == "c":  # NumPy's rounds 1 + z, in any precision.
        z = arrays(case.dtype)["x"].astype(np.clongdouble)
        precise[0].real = np.log1p(z.real * (2 + z.real) + z.imag**2) / 2
    for actual, wanted, truth in zip(map(np.asarray, results), expected, precise or expected, strict=True):
        if (actual.shape, actual.dtype) != (wanted.shape, wanted.dtype):
            return f"{actual.dtype}{actual.shape} for {wanted.dtype}{wanted.shape}"
        wrong = actual != wanted
        if wanted.dtype.kind in "fc":
            wrong = differences(actual, wanted, case)
            wrong &= differences(actual, truth.astype(wanted.dtype), case)
        if wrong.any():
            given = [each for each in program_of([case])[1].values() if each.shape == wrong.shape]
            examples = [
                f"{actual[at]} for {wanted[at]} at {', '.join(str(each[at]) for each in given) or at}"
                for at in map(tuple, np.argwhere(wrong)[:: wrong.sum() // 3 + 1])
            ]
            return f"{wrong.sum()} differ: {'; '.join(examples)}"
    return None


def outcomes_of_one_run(cases):
    """Halves the cases until a failure is that of one."""
    function, given = program_of(cases)
    mesh = fast_links(2).mesh(x=2)
    shards = [mesh.shard(name, *[None] * (each.ndim - 1), "x") for name, each in given.items()]
    try:
        plan = md.plan(md.trace(function, *given.values()), mesh, *shards)
        results = iter(as_tuple(plan.run(*given.values(), timeout=TIME_LIMIT)))
    except Exception as error:
        if len(cases) == 1:
            yield failure(cases[0], error)
        else:
            yield from outcomes_of_one_run(cases[: len(cases) // 2])
            yield from outcomes_of_one_run(cases[len(cases) // 2 :])
        return
    for case in cases:
        found = fault(case, [next(results) for _ in numpys(case) or ()])
        yield case, "wrong" if found else "right", found


def failure(case, error):
    is_refusal = isinstance(error, md.Error) and not isinstance(error, ToolError)
    verdict = "wrong" if not is_refusal else "refused" if numpys(case) else "both raise"
    return case, verdict, f"{type(error).__name__}: {error}"[:300]


def outcomes(cases):
    """Each case with its verdict and the reason."""
    for _, group in groupby(
        sorted(cases, key=lambda each: DTYPES.index(each.dtype)), lambda each: each.dtype
    ):
        traced = []
        for case in group:
            function, given = program_of([case])
            try:
                on_numpy(traced_function, function, list(given.values()))
            except Exception as error:
                yield failure(case, error)
                continue
            if numpys(case):
                traced.append(case)
            else:  # The run must stop.
                yield from outcomes_of_one_run([case])
        for start in range(0, len(traced), BATCH):
            yield from outcomes_of_one_run(traced[start : start + BATCH])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--match", default="", help="only the calls in which this expression is found")
    parser.add_argument("--dtypes", default=",".join(DTYPES))
    options = parser.parse_args()
    dtypes, counts = options.dtypes.split(","), Counter()
    cases = [each for each in all_cases() if each.dtype in dtypes and re.search(options.match, each.text)]
    for case, verdict, reason in outcomes(cases):
        counts[verdict] += 1
        print(f"{verdict}: {case.text} [{case.dtype}] {reason or ''}", flush=True)
    print(dict(counts))
    return int("wrong" in counts)


if __name__ == "__main__":
    raise SystemExit(main())
