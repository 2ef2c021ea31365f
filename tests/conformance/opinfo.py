"""Hold PyTorch's OpInfo samples against eager PyTorch, also with NaN, infinities and extreme integers.

python -m tests.conformance.opinfo [--types float32 int64] [--samples 3] [--seed 0] [--ranks 1] [--gradients]
    [PATTERN]

An entry is one op with one type. It is refused if one of its samples is, and right if all are.
"""

import argparse
import math
import random
import re
import warnings
from collections import Counter
from dataclasses import dataclass
from itertools import islice
from types import FunctionType

import numpy as np
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.opinfo.core import BinaryUfuncInfo
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode
from torch_mlir import ir
from torch_mlir.dialects.torch import register_dialect

import meshdsl as md
from meshdsl.frontends.pytorch.decompositions import decompositions
from meshdsl.frontends.pytorch.kernels.rules import named_rule
from meshdsl.support.element_types import as_numpy
from tests.harness import TIME_LIMIT, as_tuple, fast_links

ENTRIES_IN_A_LAUNCH = 14
REFUSED_TAGS = {torch.Tag.nondeterministic_seeded, torch.Tag.dynamic_output_shape}
UNDEFINED = re.compile(r"(new_)?empty.*|resize(_as)?_")
"""These give uninitialised memory."""
TIES_IN_ANY_ORDER = ("topk", "kthvalue", "median", "nanmedian")
SIGNS_LEFT_OPEN = ("svd", "linalg.eigh")
ELIMINATIONS = re.compile(r"(linalg\.)?(lu|lu_factor|lu_factor_ex|slogdet|cholesky_ex|cholesky_inverse)")
"""Each library spreads a NaN over other elements of these."""
REARRANGED = re.compile(r"(var|std)_mean|.*(batch|group|instance|layer)_norm.*|_softmax_backward_data")
"""PyTorch's kernels rearrange the formula, so that an infinity may come out as NaN."""
FOURIER = re.compile(r"fft\.\w*fft[2n]?")
"""Rounding errors follow the largest element, and how far an infinity spreads depends on the algorithm."""
TOLERANCES = {torch.float16: 4e-3, torch.bfloat16: 3e-2, torch.float64: 1e-9}


def forward(op, args, kwargs):
    """The export records the lines of functions of this name."""
    return op(*args, **kwargs)


@dataclass
class Sample:
    info: object
    leaves: list
    structure: object
    is_gradient: bool = False

    @property
    def tensors(self):
        return [each for each in self.leaves if torch.is_tensor(each)]

    def results(self, tensors, apply=forward):
        given = iter(tensors)
        leaves = [next(given).clone() if torch.is_tensor(each) else each for each in self.leaves]
        floats = [each for each in leaves if torch.is_tensor(each) and each.is_floating_point()]
        variables = [each.requires_grad_() for each in floats[:2]] if self.is_gradient else []
        args, kwargs = pytree.tree_unflatten(leaves, self.structure)
        found = list(filter(torch.is_tensor, pytree.tree_leaves(apply(self.info.op, args, kwargs))))
        if self.is_gradient:
            weights = torch.arange(found[0].numel()).cos().view(found[0].shape)
            found = torch.autograd.grad((found[0] * weights).sum(), variables, materialize_grads=True)
        elif self.info.name in SIGNS_LEFT_OPEN:
            count = min(found, key=torch.Tensor.dim).shape[
                -1
            ]  # Any further vectors are a basis of a null space.
            found = [each[..., :count].abs() if each.dim() == found[-1].dim() else each for each in found]
        return found[:1] if self.info.name in TIES_IN_ANY_ORDER else found

    def eager(self, tensors):
        """None if PyTorch itself refuses."""
        try:
            return self.results(tensors)
        except Exception:
            return None

    def is_better(self, tensors, at, actual):
        """Whether a result on narrow floats is what PyTorch gives in float32."""
        narrow = {each.dtype for each in tensors} & {torch.float16, torch.bfloat16}
        wide = narrow and self.eager([each.float() if each.dtype in narrow else each for each in tensors])
        return wide and not difference(actual, wide[at].to(*narrow), self.info.name)

    def extreme(self, generator):
        """Integers other than the op's first operand, or a ufunc's second, may be indices or sizes."""
        if self.is_gradient or ELIMINATIONS.fullmatch(self.info.name):
            return self.tensors
        operands = 2 if isinstance(self.info, BinaryUfuncInfo) else 1
        # Whether an infinite weight meets the zeros of padding depends on which kernel PyTorch chooses.
        has_weights = "conv" in self.info.name
        tensors = [
            with_extremes(each, generator)
            if at < operands or (each.is_floating_point() and not has_weights)
            else each
            for at, each in enumerate(self.tensors)
        ]
        return self.tensors if self.eager(tensors) is None else tensors

    def __str__(self):
        def brief(leaf):
            return f"{str(leaf.dtype)[6:]}{list(leaf.shape)}" if torch.is_tensor(leaf) else leaf

        return str(pytree.tree_unflatten(list(map(brief, self.leaves)), self.structure))


def with_extremes(tensor, generator):
    if tensor.dtype == torch.bool or tensor.is_complex():
        return tensor
    flat = tensor.flatten().clone()
    if tensor.is_floating_point():
        values = [math.nan, math.inf, -math.inf, -0.0]
    else:
        limits = torch.iinfo(tensor.dtype)
        values = [limits.min, limits.max, limits.max // 1024 + 2, limits.min + 1]
        flat[flat == -1] = 2  # The least integer over -1 would end this process.
    generator.shuffle(values)
    for at, place in enumerate(generator.sample(range(len(flat)), min(8, (len(flat) + 2) // 3))):
        flat[place] = values[at % len(values)]
    return flat.view(tensor.shape)


@dataclass
class Entry:
    name: str
    samples: list


def entries(types, count, seed, chosen=lambda name: True, gradients=False):
    for info in op_db:
        for dtype in types:
            name = f"{info.full_name} {dtype}"
            supported = getattr(torch, dtype) in info.supported_dtypes("cpu")
            if supported and not UNDEFINED.fullmatch(info.name) and chosen(name):
                torch.manual_seed(seed)
                given = list(islice(info.sample_inputs("cpu", getattr(torch, dtype)), 200))
                random.Random(f"{seed} {name}").shuffle(given)
                usable = filter(None, (sample_of(info, each, gradients) for each in given))
                if samples := list(islice(usable, count)):
                    if not any(map(has_elements, samples)):
                        samples += islice(filter(has_elements, usable), 1)
                    yield Entry(name, samples)


def has_elements(sample):
    """An op on empty tensors is folded away, and so shows nothing."""
    return all(each.numel() for each in [*sample.tensors, *sample.eager(sample.tensors)])


def sample_of(info, given, is_gradient):
    """None unless it has dense tensors, and gives some."""
    leaves, structure = pytree.tree_flatten(((given.input, *given.args), given.kwargs))
    if any(torch.is_tensor(each) and each.layout != torch.strided for each in leaves):
        return None
    leaves = [x.clone(memory_format=torch.contiguous_format) if torch.is_tensor(x) else x for x in leaves]
    sample = Sample(info, leaves, structure, is_gradient)
    with (draws := Draws()):
        results = sample.eager(sample.tensors)
    return sample if results and not (is_gradient and draws.found) else None


class Draws(TorchDispatchMode):
    """A call with gradients may draw random numbers, but they aren't PyTorch's."""

    found = False

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.found |= torch.Tag.nondeterministic_seeded in op.tags and "attention" not in str(op)
        return op(*args, **(kwargs or {}))


def planned(batch, mesh):
    """One program for all. Each entry's call has a file name of its own, which a refusal then gives."""
    calls = [
        FunctionType(forward.__code__.replace(co_filename=f"<entry {at}>"), {}) for at in range(len(batch))
    ]
    samples = [(sample, call) for entry, call in zip(batch, calls, strict=True) for sample in entry.samples]

    def function(tensors):
        return [sample.results(own, call) for (sample, call), own in zip(samples, tensors, strict=True)]

    return md.plan(md.from_torch(function, [sample.tensors for sample, _ in samples]), mesh)


def faults(batch, mesh, seed):
    """By the entry's name."""
    plan, found = planned(batch, mesh), {}
    samples = [(entry.name, sample) for entry in batch for sample in entry.samples]
    plain = [sample.tensors for _, sample in samples]
    for inputs in (plain, [sample.extreme(random.Random(f"{seed} {name}")) for name, sample in samples]):
        results = iter(as_tuple(plan.run(*pytree.tree_leaves(inputs), timeout=TIME_LIMIT)))
        for (name, sample), tensors in zip(samples, inputs, strict=True):
            for at, expected in enumerate(sample.eager(tensors)):
                actual, op = np.asarray(next(results)), sample.info.name
                if (fault := difference(actual, expected, op)) and not sample.is_better(tensors, at, actual):
                    kind = "plain" if inputs is plain else "extreme"
                    found.setdefault(name, f"result {at} of {kind} {sample}: {fault}")
    return found


def difference(actual, tensor, op):
    expected = as_numpy(tensor)
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return f"{actual.dtype}{list(actual.shape)} for {expected.dtype}{list(expected.shape)}"
    if expected.dtype.kind in "iub":
        differs = actual != expected
    else:
        actual, expected = (each.astype(np.result_type(each, np.float64)) for each in (actual, expected))
        tolerance = TOLERANCES.get(tensor.dtype, 1e-4)
        differs = ~np.isclose(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=True)
        if FOURIER.fullmatch(op):
            is_finite = np.isfinite(expected)
            differs &= ~(abs(actual - expected) <= 1e-6 * abs(expected[is_finite]).max(initial=0))
            differs &= is_finite.all() | np.isfinite(actual)
        if tensor.is_complex() or REARRANGED.fullmatch(op):
            differs &= np.isfinite(actual) | np.isfinite(expected)
    return (
        differs.any()
        and f"{actual[differs][:4]} for {expected[differs][:4]} ({differs.sum()}/{differs.size})"
    )


def verdicts(batch, mesh, seed):
    """The name of each entry, with "right", "refused" or "wrong", and why."""
    try:
        found = faults(batch, mesh, seed)
    except Exception as error:
        # A run that stops, or a compiler that fails, is no refusal.
        is_refusal = type(error) is md.Error and not str(error).startswith("Rank")
        verdict = "refused" if is_refusal else "wrong", f"{type(error).__name__}: {error}"
        culprit = re.search(r"<entry (\d+)>", str(error))
        if culprit or len(batch) == 1:
            at = int(culprit[1]) if culprit else 0
            yield batch[at].name, *verdict
            parts = [batch[:at] + batch[at + 1 :]]
        else:
            parts = [batch[: len(batch) // 2], batch[len(batch) // 2 :]]
        for part in filter(None, parts):
            yield from verdicts(part, mesh, seed)
    else:
        yield from ((x.name, "wrong" if x.name in found else "right", found.get(x.name, "")) for x in batch)


class Suspicion(TorchDispatchMode):
    """Guesses from an eager run whether an entry will be refused. That only decides how it is batched."""

    def __init__(self):
        super().__init__()
        self.context, self.table, self.aroused = ir.Context(), decompositions(), False
        register_dialect(self.context)

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        name = f"torch.{op}".removesuffix(".default")
        is_known = op in self.table or named_rule(op.__name__) or self.context.is_registered_operation(name)
        self.aroused |= not is_known or not REFUSED_TAGS.isdisjoint(op.tags)
        return op(*args, **(kwargs or {}))

    def falls_on(self, entry):
        with self:
            self.aroused = False
            for sample in entry.samples:
                sample.eager(sample.tensors)
        return self.aroused


def sweep(chosen, ranks, seed):
    """A refusal costs its batch another export, so an entry that is likely to be refused goes alone."""
    mesh, suspicion, batch = fast_links(ranks).mesh(x=ranks), Suspicion(), []
    with warnings.catch_warnings(action="ignore"):
        for entry in chosen:
            if suspicion.falls_on(entry):
                yield from verdicts([entry], mesh, seed)
            elif len(batch := [*batch, entry]) == ENTRIES_IN_A_LAUNCH:
                yield from verdicts(batch, mesh, seed)
                batch = []
        yield from verdicts(batch, mesh, seed) if batch else ()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help='for names such as "clamp float32"')
    parser.add_argument("--types", nargs="+", default=["float32", "int64"])
    parser.add_argument("--gradients", action="store_true", help="of the first two float operands")
    for name, default in {"samples": 3, "seed": 0, "ranks": 1}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options, counts = parser.parse_args(), Counter()
    matches = re.compile(options.pattern).search
    chosen = entries(options.types, options.samples, options.seed, matches, options.gradients)
    for name, verdict, why in sweep(chosen, options.ranks, options.seed):
        counts[name.split()[-1], verdict] += 1
        print(verdict, name, " ".join(why.split())[:400], flush=True)
    print(*(f"{dtype} {verdict}: {count}" for (dtype, verdict), count in sorted(counts.items())), sep="\n")
    return any(verdict == "wrong" for _, verdict in counts)


if __name__ == "__main__":
    raise SystemExit(main())
