"""Writes random NumPy functions. Each line is run as it is written, and kept only if NumPy takes it.

Arrays hold small whole numbers, so that sums are exact in any order and branches are taken alike.
"""

import copy
import random
import textwrap
import warnings

import numpy as np

import meshdsl as md

TYPES = ["float64", "float64", "float32", "int64", "int32", "int16", "uint8", "bool"]
SUBSCRIPTS = ["ij,kj->ik", "i...,i...->...", "ij,j->ji", "ijk,kl->lij"]
PADDINGS = ["constant", "edge", "wrap", "reflect"]
LARGEST_NUMBER, LARGEST_SIZE = 2000, 400


class RandomNumpy:
    def __init__(self, rng: random.Random):
        self.rng, generator = rng, np.random.default_rng(rng.getrandbits(32))
        self.sizes = [rng.randint(1, 7) for _ in range(2)] + [rng.randint(4, 7)]
        self.args = {
            f"x{at}": generator.integers(0, 6, self.shape()).astype(rng.choice(TYPES)) for at in range(3)
        }
        self.lines, self.names = [], list(self.args)
        while len(self.lines) < 12:
            self.try_line()
        returned = ", ".join(rng.sample(self.names, min(4, len(self.names))) + self.names[-1:])
        self.text = self.function_text([*self.lines, f"return {returned}"])

    def function_text(self, lines):
        return f"def function({', '.join(self.args)}):\n" + textwrap.indent("\n".join(lines), "    ")

    def run(self, lines):
        exec(self.function_text([*lines, "return locals()"]), scope := {"np": np, "md": md})
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            return scope["function"](*copy.deepcopy(list(self.args.values())))

    def try_line(self):
        self.arrays, name = self.run(self.lines), f"v{len(self.lines)}"
        kind = self.rng.choices([self.expression, self.view, self.update, self.loop], [5, 2, 4, 1])[0]
        try:
            line = f"{name} = {kind()}" if kind in (self.expression, self.view) else kind(name)
            after = self.run([*self.lines, line])
        except (ValueError, TypeError, IndexError, OverflowError, Warning):
            return
        arrays = [np.asarray(after[each]) for each in [*self.names, name] if each in after]
        if all(0 < each.size <= LARGEST_SIZE and each.ndim < 5 and is_exact(each) for each in arrays):
            self.lines.append(line)
            self.names += [name] if name in after else []

    def shape(self):
        return tuple(self.rng.choice(self.sizes) for _ in range(self.rng.choice([1, 2, 2, 2, 3])))

    def name(self):
        return self.rng.choice(self.names + self.names[-3:])

    def key(self, name):
        rng = self.rng

        def part(size):
            start = rng.randrange(size)
            return rng.choice(
                [":", ":", "1:", ":-1", "::-1", "::2", f"{start}:", f"{start - size}", "None, :", "1:-1"]
            )

        return ", ".join(map(part, np.shape(self.arrays[name]))) or "..."

    def view(self):
        a = self.name()
        size = self.rng.choice(self.sizes)
        forms = [f"{a}[{self.key(a)}]"] * 3 + [
            f"{a}.T",
            f"{a}.reshape({size}, -1)",
            f"{a}.ravel()",
            f"{a}.swapaxes(0, -1)",
        ]
        return self.rng.choice(forms)

    def operand(self):
        return self.rng.choice([self.name, self.name, self.view])()

    def expression(self):
        rng, a, b, c = self.rng, self.operand(), self.operand(), self.operand()
        axis, number = rng.choice([0, 1, -1]), rng.choice([1, 2, 3, -2, 2.0])
        return rng.choice(
            [
                f"{a} {rng.choice(['+', '-', '*', '<', '==', '&', '^'])} {b}",
                f"({a} + {b}) * {number} - {c}",
                f"{a} {rng.choice(['//', '%', '-', '*', '>'])} {number}",
                f"np.{rng.choice(['maximum', 'minimum', 'logical_or'])}({a}, {b})",
                f"np.where({a} > 2, {b}, {rng.choice([c, number])})",
                f"{a}.astype('{rng.choice(TYPES[:-2])}')",
                f"{a}.{rng.choice(['sum', 'max', 'min', 'any', 'argmax', 'argmin'])}"
                f"({rng.choice([axis, axis, None])}, keepdims={rng.random() < 0.5})",
                f"{a}.cumsum({axis})",
                f"{a} @ {b}",
                f"np.einsum('{rng.choice(SUBSCRIPTS)}', {a}, {b})",
                f"np.roll({a}, {rng.randint(-3, 3)}, {axis}) + {rng.choice([a, 0])}",
                f"np.pad({a}, {rng.choice([1, (0, 2)])}, '{rng.choice(PADDINGS)}')",
                f"np.{rng.choice(['concatenate', 'stack'])}([{a}, {b}], {axis})",
                f"np.{rng.choice(['diff', 'tril', 'abs', 'zeros_like'])}({a})",
                f"np.{rng.choice(['tile', 'repeat'])}({a}, 2)",
                f"{a}[{self.positions(a)}]",
                f"{a}.copy()",
                f"np.ones({self.shape()}, '{rng.choice(TYPES)}')",
                f"np.arange({rng.choice(self.sizes)}) * {number}",
                f"md.random.integers({rng.randrange(9)}, 0, 5, {self.shape()})",
            ]
        )

    def positions(self, array):
        return f"{self.operand()}.astype(int) % len({array})"

    def update(self, _):
        rng, a = self.rng, self.name()
        value = rng.choice([self.operand, self.expression, lambda: f"{a}[{self.key(a)}]"])()
        sign = rng.choice(["=", "=", "+=", "-=", "*="])
        return rng.choice(
            [
                *[f"{a}[{self.key(a)}] {sign} {value}"] * 4,
                f"{a}[{self.key(a)}] {sign} {rng.randint(0, 3)}",
                f"{a}[1:] += {a}[:-1]",
                f"{a}[{a} > {rng.randint(0, 4)}] {sign} 2",
                f"{a}[{self.positions(a)}] {sign} {rng.choice([value, 1])}",
                f"np.add.at({a}, {self.positions(a)}, {rng.choice([value, 1])})",
            ]
        )

    def loop(self, name):
        rng, a, b = self.rng, self.name(), self.name()
        body = [self.update(name) for _ in range(rng.randint(0, 2))]
        body += rng.choice([[], [f"{a}[i] += {b}[i - 1].max() + i"], [f"{a}[1:-1] = {a}[2:] - {a}[:-2]"]])
        new = rng.choice(["s + s[::-1]", f"s - {b}", "np.roll(s, 1, 0)", f"s + {a}[i]"])
        body.append(f"return ({new}).astype(s.dtype).reshape(s.shape)")
        lines = ["def body(i, s):", *(f"    {each}" for each in body)]
        return "\n".join([*lines, f"{name} = md.loop({rng.randint(1, 4)}, body, {b})"])


def is_exact(array):
    return array.dtype != np.float16 and abs(array.astype(float)).max() <= LARGEST_NUMBER
