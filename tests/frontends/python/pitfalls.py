"""Functions whose results one trace of a loop's body, or of both sides of a branch, could easily get wrong.

Each takes a vector `x` and a matrix `a`. Many of their loops have to unroll.
"""

import argparse
import array
import math
from collections import UserList, defaultdict
from types import SimpleNamespace

import numpy as np

from meshdsl.frontends.numpy.sites import LONG

N = 14
PITFALLS = []


def arguments():
    rng = np.random.default_rng(0)
    return rng.uniform(-1, 1, N), rng.uniform(-1, 1, (N, 3))


def pitfall(function):
    PITFALLS.append(function)
    return function


@pitfall
def late_break_from_a_list(x, a):
    for factor in [0.5, 0.5, 0.5, 0.25, 0.25]:
        x *= factor
        if abs(x).max() < 0.2:
            break


@pitfall
def condition_that_always_holds(x, a):
    for i in range(N):
        if x[i] > 0 or i < N:
            x[i] += 2


@pitfall
def break_from_a_generator(x, a):
    def halving():
        for _ in range(5):
            x[:] *= 0.5
            yield abs(x).max()

    for largest in halving():
        if largest < 0.2:
            break


@pitfall
def rest_of_an_iterator(x, a):
    for i in range(3):
        items = iter([0, 1, 2, 3])
        for item in items:
            if item >= i:
                break
        x[i] = next(items)


@pitfall
def pairs_of_one_iterator(x, a):
    def differences(items):
        total = 0
        for (_, first), (_, second) in zip(items, items, strict=True):
            total += first - second
        return [total]

    for total in differences(enumerate(x)):
        return total


@pitfall
def worklist(x, a):
    pending = list(range(N))
    for at in pending:
        x[at] += 1
        if len(pending) == N:
            pending.append(3)


@pitfall
def list_that_changes_ahead(x, a):
    weights = [1.0] * N
    for at, weight in enumerate(weights):
        x[at] *= weight
        weights[-1] += 0.125


@pitfall
def chosen_list(x, a):
    even, odd = [0.0], [0.0]
    for i in range(N):
        x[i] += 1
        (odd if i % 2 else even)[0] += x[i]
    return even, odd


@pitfall
def swapped_lists(x, a):
    p, q = both = [x[0]], [x[1]]
    for i in range(3):
        p, q = q, p
        x[i] += p[0]
    p[0] = x[5]
    return both


@pitfall
def list_that_both_sides_return(x, a):
    def signed(items):
        if x[0] > 0:
            return items, 1
        return items, -1

    same, sign = signed(items := [x[1]])
    same[0] = x[2] * sign
    return items


@pitfall
def identity(x, a):
    u, v = x, x + 1
    for i in range(3):
        u, v = v, u
        if u is x:
            a[i] += 1


@pitfall
def identity_of_a_flag(x, a):
    is_first = True
    for i in range(N):
        x[i] += 1 + (is_first is False) + 2 * ((i > 4) is not True)
        is_first = False


@pitfall
def changing_layouts(x, a):
    square = a[:3].copy()
    for _ in range(3):
        square = square.T
        square.reshape(-1)[1] += 1
    for i in range(3):
        b = a[:3].T + 1 if i % 2 else a[:3] + 1
        b.reshape(-1)[0] = 7
        x[i] = b[0, 0]
    return square


class Counter:
    count = 0

    def __iadd__(self, number):
        Counter.count += number
        return self


@pitfall
def state_that_has_no_name(x, a):
    boxes = [Counter() for _ in range(3)]
    members, keys, table = {boxes[0]}, {boxes[1]: 0}, np.array(boxes[2:], object)
    holder, name = SimpleNamespace(items=[0]), "items"
    for holders in (members, keys, table):
        for i in range(2):
            next(iter(holders)).count += 1
            x[i] += 1
    for i in range(2):
        getattr(holder, name)[0] += 1
        x[i] += 1
    return [each.count for each in boxes], holder.items


@pitfall
def state_behind_an_operator(x, a):
    counter = Counter()
    for i in range(3):
        counter += 1
        x[i] += 1
    count, Counter.count = Counter.count, 0
    return count


@pitfall
def state_in_the_standard_library(x, a):
    options, order = argparse.Namespace(t=0), {"a": 1, "b": 2}
    for i in range(N):
        options.t += 1
        x[i] += options.t
    for items in (UserList([0]), array.array("d", [0])):
        for i in range(3):
            items[0] += 1
            x[i] += items[0]
    for i in range(3):
        key = next(iter(order))
        x[i] += order[key]
        order[key] = order.pop(key)


@pitfall
def narrow_integer_or_python_integer(x, a):
    bits = (x > 0).astype(np.uint8)
    for i in range(4):
        number = bits[i] if i % 2 else 200
        x[i] = number + number
    previous = 0
    for i in range(N):
        a[i] = previous - 1
        previous = bits[i] + 1


@pitfall
def fibonacci(x, a):
    p, q, first = 0, 1, x[0]
    for _ in range(95):
        p, q = q, p + q
        x[0] = p / q
    return first


@pitfall
def range_beyond_64_bits(x, a):
    for i in range(2**70, 2**70 + 3):
        x[i % N] += 1


@pitfall
def index_against_a_sequence(x, a):
    for i in range(N):
        x[i] += (i == (3,)) + 2 * (i != [4])


@pitfall
def window_at_the_end(x, a):
    for i in range(N):
        x[i] += 1
    return x[i : i + 3]


@pitfall
def caught_errors(x, a):
    try:
        for i in range(N):
            x[i] += 1 / (2 - i)
    except ZeroDivisionError:
        x[0] = 5
    try:
        for i in range(N):
            x[i] += math.sqrt(2 - i)
    except ValueError:
        x[1] = 6


@pitfall
def matched_flags(x, a):
    for i in range(4):
        x[i] += 1
        match i > 1, i % 2 == 0:
            case True, False:
                x[i] += 5


@pitfall
def first_list_under_another_name(x, a):
    first = pair = [x[0], x[1]]
    for _ in range(3):
        first[1] += 1
        pair = [pair[0] + pair[1], pair[1]]
    return pair


@pitfall
def new_list_under_two_names(x, a):
    for i in range(3):
        p = q = [x[i]]
        x[i] += 1
    p[0] = x[0]
    return q


@pitfall
def kinds_of_dictionaries(x, a):
    table, sums = {"a": x[0], "b": x[1]}, defaultdict(float, x=0.0)
    for i in range(3):
        table = dict(reversed(table.items()))
        x[i] += next(iter(table.values()))
    for i in range(N):
        sums = defaultdict(float, x=sums["x"] + x[i])
    return sums["x"] + sums["y"]


@pitfall
def one_array_many_times_in_a_list(x, a):
    doubled = 2 * x
    same = [doubled for _ in range(LONG)]
    same[0] += 1
    return same[1]


@pitfall
def one_array_in_two_lists(x, a):
    first, second = [], []
    for i in range(LONG):
        first.append(row := a[0] * i)
        second.append(row)
    first[1] += 1
    return second[1]


@pitfall
def lists_that_change_once_appended(x, a):
    history, position = [], [x[0]]
    for i in range(LONG):
        position[0] += i
        history.append(position)
    for i in range(LONG):
        history.append(pair := [x[1] * i])
        pair[0] = x[2]
    return history[0], history[-2]


@pitfall
def count_of_many_conditions(x, a):
    count = 0
    for i in (0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11):
        if x[i] > 0:
            count += 1
    return x[:count].sum()


@pitfall
def break_that_is_proved(x, a):
    for i in range(N):
        for k in (1, 2, 3):
            x[i] += k
            if i + k > 0:
                break


@pitfall
def deep_recursion(x, a):
    def descend(depth):
        if depth:
            for _ in (1,):
                return descend(depth - 1)
        return x

    return descend(300) + 1
