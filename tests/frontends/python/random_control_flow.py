"""Writes random functions with loops and branches. A statement is kept only if NumPy runs it.

All numbers are small and whole, so that sums are exact in any order and branches are taken alike.
"""

import copy
import linecache
import random
import types
import warnings
from typing import NamedTuple

import numpy as np

HEADER = """\
def function(x, y, a, keys, n):
    u, v, w = x.copy(), y, x + 1
    s, t, k, p = x[0], {zero}, 0, 1
    box, items = types.SimpleNamespace(v=y * 2, s={zero}), [x - 1, y + 2]
"""
VECTORS = ["u", "v", "w", "u", "v", "w", "x", "y", "box.v", "items[0]", "items[1]"]
NUMBERS, COUNTERS = ["s", "t", "s", "t", "box.s"], ["k", "p"]
RESULTS = ["u", "v", "w", "box.v", "items[0]", "items[1]", "s + x[0]", "t + x[0]", "box.s + x[0]", "k", "p"]
LARGEST = 2**30


def defined(text):
    """The function, with its source where a notebook's cell has it."""
    name = f"<random {hash(text)}>"
    linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
    exec(compile(text, name, "exec"), scope := {"np": np, "types": types})
    return scope["function"]


class Scope(NamedTuple):
    indices: tuple[str, ...] = ()
    """Of the loops around. They are valid subscripts."""
    depth: int = 0
    loops: int = 0


class RandomControlFlow:
    def __init__(self, rng: random.Random, regions=2):
        self.rng, self.size, self.dtype = rng, rng.choice([4, 9, 14, 14]), rng.choice(["int64", "float64"])
        self.args, self.lines = self.arguments(), []
        self.returned = f"return {', '.join(rng.sample(RESULTS, rng.randint(2, 8)))}"
        self.weights = {self.store: 1}
        """Each function has a mix of statements of its own."""
        for kind in (self.store_slice, self.update, self.accumulate, self.count):
            self.weights[kind] = rng.choice([0, 1, 1, 3])
        for kind in (self.rebind, self.alias, self.swap):
            self.weights[kind] = rng.choice([0, 0, 0, 2])
        while regions:
            lines = self.lines + self.block(Scope(), rng.randint(0, 1)) + self.region(Scope())
            lines += self.block(Scope(), rng.randint(0, 1))
            if self.expected(self.source(lines), self.args):
                self.lines, regions = lines, regions - 1
        self.text = self.source(self.lines)

    def arguments(self):
        generator, size = np.random.default_rng(self.rng.getrandbits(32)), self.size
        arrays = (generator.integers(-4, 5, shape).astype(self.dtype) for shape in (size, size, (size, size)))
        return (*arrays, generator.integers(0, size, size), self.rng.choice([0, 1, 2, 3, size - 1, size]))

    def source(self, lines):
        header = HEADER.format(zero="0" if self.dtype == "int64" else "0.0")
        return header + "".join(f"    {line}\n" for line in [*lines, self.returned])

    @staticmethod
    def expected(text, args):
        """The results and the arguments afterwards, unless NumPy objects or the numbers grow large."""
        args = copy.deepcopy(args)
        with warnings.catch_warnings(action="error"):
            try:
                outcome = [*defined(text)(*args), *args]
            except (ValueError, IndexError, TypeError, ArithmeticError, Warning):
                return None
        return outcome if all(np.abs(each).max() < LARGEST for each in outcome) else None

    def pick(self, *choices):
        """One of some texts, or of the functions that write them."""
        choice = self.rng.choice(choices)
        return choice() if callable(choice) else choice

    def small(self):
        return self.rng.randint(-3, 3)

    def integer(self, scope):
        index = self.pick(*scope.indices * 3, *COUNTERS, "n")
        return self.pick(
            index,
            index,
            f"{index} + {self.small()}",
            f"{self.small()} - {index}",
            f"{self.size - 1} - {index}",
            f"{index} {self.pick('//', '%', '*')} {self.pick(2, 3, -2)}",
            f"{index} {self.pick('+', '-')} {self.pick(*scope.indices, 'k')}",
            f"{self.pick('min', 'max')}({index}, {self.pick(*scope.indices, 'p', 2)})",
            lambda: f"keys[{self.index(scope)}]{self.pick('', '', ' - 3')}",
            self.small,
        )

    def index(self, scope):
        index = self.pick(*scope.indices or [0, 1, -1])
        return self.pick(
            *[index] * 5,
            f"{index} - 1",
            f"-1 - {index}",
            f"keys[{index}]",
            self.small,
            lambda: f"({self.integer(scope)}) % {self.size}",
        )

    def span(self, scope):
        start, stop = self.integer(scope), self.integer(scope)
        inside = f"({start}) % {self.size - 1}"  # A window at a place that is data must not leave its array.
        ends = self.pick(f"{start}:", f":{stop}", f"{start}:{stop}", f"{inside}:{inside} + 2")
        return ends + self.pick("", "", "", "", ":2", ":-1", ":-2")

    def array(self, scope):
        """A vector that may be updated."""
        index = self.index(scope)
        return self.pick(*VECTORS, f"a[{index}]", f"a[:, {index}]", f"{self.pick(*VECTORS)}[::-1]")

    def vector(self, scope):
        first, second = self.array(scope), self.array(scope)
        return self.pick(
            f"{first}.copy()",
            f"{first} {self.pick('+', '-')} {second}",
            f"({first} + {second}) % 7",
            lambda: f"{first} + ({self.number(scope)})",
            f"np.roll({first}, 1)",
            f"np.maximum({first}, {second}[::-1]) - 1",
            f"{first}[keys]",
            f"a @ {first} % 5",
        )

    def number(self, scope):
        array, name = self.array(scope), self.pick(*NUMBERS)
        return self.pick(
            name,
            lambda: f"{array}[{self.index(scope)}]",
            lambda: f"{array}[{self.index(scope)}] - {name}",
            lambda: f"a[{self.index(scope)}, {self.index(scope)}]",
            lambda: f"{name} % 5 + ({self.integer(scope)})",
            lambda: f"{array}[{self.span(scope)}].sum()",
            lambda: f"{array}[{(span := self.span(scope))}] @ {self.array(scope)}[{span}] % 7",
            lambda: f"len({array}[{self.span(scope)}]) + {name}",
            lambda: f"{self.pick('min', 'max')}({name}, abs({self.number(scope)}))",
            lambda: f"({name} if {self.test(scope)} else {self.number(scope)})",
            f"{array}.max()",
        )

    def test(self, scope):
        relation = self.pick("<", ">", "<=", ">=", "==", "!=")
        return self.pick(
            lambda: f"{self.number(scope)} {relation} {self.small()}",
            lambda: f"{self.array(scope)}[{self.index(scope)}] > {self.small()}",
            lambda: f"{self.integer(scope)} {relation} {self.integer(scope)}",
            lambda: f"({self.integer(scope)}) % {self.pick(2, 3)}",
            lambda: f"0 <= {self.integer(scope)} < {self.pick(3, self.size)}",
            lambda: (
                f"{self.pick('', 'not ')}({self.test(scope)} {self.pick('and', 'or')} {self.test(scope)})"
            ),
        )

    def store(self, scope):
        place = self.pick(f"{self.array(scope)}[", f"a[{self.index(scope)}, ")
        return f"{place}{self.index(scope)}] {self.pick('=', '+=', '-=')} {self.number(scope)}"

    def store_slice(self, scope):
        span, other, how = self.span(scope), self.span(scope), self.pick("=", "+=", "-=")
        return self.pick(
            f"{self.array(scope)}[{span}] {how} {self.number(scope)}",
            f"{self.array(scope)}[{span}] {how} {self.array(scope)}[{span}]{self.pick('', '[::-1]', ' + 1')}",
            f"{self.array(scope)}[1:][{span}] {how} {self.array(scope)}[:-1][{span}]",
            f"a[{span}, {other}] {how} np.outer({self.array(scope)}[{span}], x[{other}]) % 3",
            f"{self.array(scope)}[{span}] {how} a[{span}, {other}] @ {self.array(scope)}[{other}] % 5",
        )

    def update(self, scope):
        value = self.rng.choice([self.vector, self.array, self.number])(scope)
        return f"{self.array(scope)}{self.pick('[:] =', ' +=', ' -=')} {value}"

    def rebind(self, scope):
        return f"{self.pick(*VECTORS)} = {self.vector(scope)}"

    def alias(self, scope):
        return f"{self.pick(*VECTORS)} = {self.array(scope)}"

    def swap(self, scope):
        elements = [f"{self.array(scope)}[{self.index(scope)}]" for _ in range(3)]
        choices = self.pick(VECTORS, VECTORS, NUMBERS, COUNTERS, elements)
        names = self.rng.sample(choices, min(self.pick(2, 2, 3), len(choices)))
        return f"{', '.join(names)} = {', '.join(names[1:] + names[:1])}"

    def accumulate(self, scope):
        return f"{self.pick(*NUMBERS)} {self.pick('=', '+=', '-=')} {self.number(scope)}"

    def count(self, scope):
        name = self.pick(*COUNTERS)
        return self.pick(f"{name} += 1", f"{name} -= 1", f"{name} = int({self.integer(scope)})")

    def block(self, scope, length):
        lines = []
        for _ in range(length):
            if scope.depth in (1, 2) and self.rng.random() < 0.5 / scope.depth:
                lines += self.region(scope)
            else:
                lines.append(self.rng.choices(list(self.weights), list(self.weights.values()))[0](scope))
        return lines

    def body(self, scope, first=(), last=()):
        inside = self.block(scope._replace(depth=scope.depth + 1), self.rng.randint(not last, 3 - bool(last)))
        return [f"    {line}" for line in [*first, *inside, *last]]

    def region(self, scope):
        is_loop = scope.loops < 2 and self.rng.random() < (0.4 if scope.loops else 0.8)
        return self.loop(scope) if is_loop else self.branch(scope)

    def branch(self, scope):
        jumps = ["break", "break", "continue", "continue"] * bool(scope.loops)
        last = self.pick([], [], [self.pick(self.returned, *jumps)])
        lines = [f"if {self.test(scope)}:", *self.body(scope, last=last)]
        return lines + self.pick([], [self.pick("else:", f"elif {self.test(scope)}:"), *self.body(scope)])

    def loop(self, scope):
        index, size, first = "ij"[scope.loops], self.size, []
        bound = self.pick(
            size, size, size - 1, 0, 1, 2, "n", f"keys[{self.index(scope)}]", *scope.indices * 3
        )
        header = self.pick(
            *[f"for {index} in range({bound}):"] * 4,
            f"for {index} in range({bound}, {size}):",
            f"for {index} in range(1, {bound}, 2):",
            f"for {index} in range({bound} - 1, -1, {self.pick(-1, -1, -3)}):",
            f"for {index} in reversed(range({bound})):",
            f"for {index} in keys[:{bound}]:",
            f"for {index} in (2, 0, 3):",
            f"for {index}, {self.pick(*NUMBERS)} in enumerate({self.array(scope)}):",
            f"for {index}, w in zip(range({bound}), a):",
            f"while {index} < {bound} - 1:",
            f"while {index} < {size - 1} and ({self.test(scope)}):",
        )
        lines = [header]
        if header.startswith("while"):
            lines, first = [f"{index} = -1", header], [f"{index} += 1"]
        lines += self.body(Scope((*scope.indices, index), scope.depth, scope.loops + 1), first)
        return lines + (["else:", *self.body(scope)] if self.rng.random() < 0.1 else [])
