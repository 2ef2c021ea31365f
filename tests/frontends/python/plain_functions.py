"""Functions on plain values, with the scopes and jumps that a rewriter of source could get wrong.

Each takes an integer.
"""

# ruff: noqa: B007, B012, B023, C416, F821, F841
import contextlib
import functools

FUNCTIONS = []
TOTAL = 0


def plain(function):
    FUNCTIONS.append(function)
    return function


@contextlib.contextmanager
def logged(log):
    log.append("enter")
    try:
        yield len(log)
    finally:
        log.append("exit")


@plain
def late_binding(n):
    late, early = [], []
    for i in range(n):
        if i % 2:
            k = i * 10
            late.append(lambda: (i, k))
        early.append(lambda i=i: i)
    return [each() for each in late + early]


@plain
def lazy_argument(n):
    k = 1
    items = enumerate(k * x for x in range(3))
    if n:
        k = 5
    return list(items)


@plain
def outer_variables(n):
    global TOTAL
    TOTAL = count = 0

    def bump():
        nonlocal count
        for step in range(n):
            if step % 2:
                count += step

    for _ in range(n):
        bump()
        if count:
            TOTAL += count
    seen, TOTAL = TOTAL, 0
    return "a" * seen, "b" * count


@plain
def jumps_through_try(n):
    log = []
    for i in range(6):
        try:
            if i == n:
                break
            if i % 2:
                continue
            log.append(6 // (i - 2))
            if i == 4:
                return log, "returned"
        except ZeroDivisionError:
            log.append("handled")
            continue
        else:
            log.append("else")
        finally:
            log.append(i)
        log.append("end")
    else:
        log.append("exhausted")
    return log


@plain
def jumps_out_of_finally(n):
    for i in range(3):
        try:
            raise KeyError(i)
        finally:
            if i < n:
                continue
            return i


@plain
def finally_after_a_failing_handler(n):
    log, stage = [], "start"
    try:
        try:
            raise ValueError
        except ValueError:
            if n:
                stage = "failing"
                raise KeyError from None
            stage = "handled"
        finally:
            log.append(stage)
    except KeyError:
        pass
    return log


@plain
def return_that_fails_on_its_way(n):
    @contextlib.contextmanager
    def failing():
        yield
        raise KeyError

    for i in range(3):
        with contextlib.suppress(KeyError), failing():
            if i < n:
                return "lost"
        n -= 1
    return n


@plain
def break_that_fails_on_its_way(n):
    log = []
    for i in range(3):
        with contextlib.suppress(ZeroDivisionError):
            try:
                if i < n:
                    break
            finally:
                log.append(1 // i)
        log.append("after")
    return log


@plain
def return_from_nested_loops(n):
    log = []
    for i in range(3):
        with logged(log) as size:
            for j in range(3):
                while j:
                    if i + j == n:
                        return size, len(log), log
                    j -= 1
                else:
                    continue
    return log


@plain
def loops_with_else(n):
    log = []
    for i in range(4):
        for j in range(i):
            if j == n:
                break
        else:
            log.append(i)
            if i == 2:
                break
            continue
        log.append(-i)
    else:
        return "never broken", log
    return log


@plain
def reraising(n):
    try:
        return [1, 2][n]
    except IndexError as error:
        for _ in range(n):
            if error.args and n > 2:
                raise
    return error


@plain
def patterns(n):
    log = []
    for item in [(1, 2), {"k": n, "z": 0}, [n, 1, 2], None, "s"]:
        match item:
            case (a, b) if a < n:
                log.append(b)
            case {"k": 0}:
                break
            case {"k": a, **rest}:
                log.append(rest)
            case [a, *rest]:
                continue
            case None if n == 2:
                return log, a
        log.append(item)
    return log, a


@plain
def walruses(n):
    items, log = iter(range(5)), []
    while (item := next(items, None)) is not None and (half := item // 2) < n:
        if (odd := item % 2) or (n > 1 and (odd := -1)):
            log.append([last := odd + x for x in range(2)])
        if item == 3:
            break
    return log, item, half, n > 1 and last


@plain
def deleted(n):
    x = 1
    for i in range(n):
        if i == 1:
            del x
    return x


@plain
def unbound(n):
    if n > 1:
        x = 1
    try:
        x += 1
    except UnboundLocalError:
        x = "unbound"
    for i in range(n):
        if i:
            x = previous
        previous = i
    return x, i


@plain
def comprehensions(n):
    x = "outer"
    if n:
        table = {x: [y if y % 2 else -x for y in range(x) if not y > 2 or x] for x in range(n)}
        return x, table, {x for x in x if x < "p"}, sum(x for x in range(n)), [x for x in [x]]
    return x


@plain
def generators(n):
    def echo():
        for i in range(n):
            if (yield i if i else None) and i:
                return "stopped"
        yield from (1, 2)

    running = echo()
    return next(running), running.send(1), list(running)


@plain
def exhausted_iterator(n):
    items, log = iter(range(n)), []
    try:
        while True:
            for _ in range(2):
                log.append(next(items))
    except StopIteration:
        return log


@plain
def order_of_evaluation(n):
    log = []

    def seen(x):
        log.append(x)
        return x

    chains = seen(0) < seen(n) <= seen(2) != seen(3), seen(n) is not seen(None) is seen(None)
    return chains, seen([]) or (seen(n) and seen("a")), not seen(n), seen("%d") % seen(n), log


class Base:
    def scale(self, n):
        return 2 * n

    @classmethod
    def name(cls):
        return cls.__name__


class Derived(Base):
    __offset = 3

    def __init__(self, n):
        self.__items = [i for i in range(n) if i]

    def scale(self, n):
        __total = 0
        for item in self.__items:
            if item % 2:
                __total += super().scale(item) if n else self.__offset
        return __total + Derived.__offset

    @classmethod
    def name(cls):
        return super().name() if cls else __class__


@plain
def classes(n):
    if n:

        class Local(Derived):
            size = n if n > 1 else -n

        return Local(n).scale(n), Local.name(), Local.size
    return Derived(4).scale(n)


def doubled(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return 2 * function(*args, **kwargs) if args else None

    return wrapper


@plain
def definitions(n, /, step=2, *rest, scale=3, **options):
    if n:

        @doubled
        def inner(x: int, y=n + step) -> int:
            """Its docstring."""
            z: int = x
            for _ in range(y):
                z += scale
            return z

        return inner(1), inner.__name__, inner.__doc__, inner.__annotations__, rest, options


@plain
def shadowed_builtins(n):
    range, len, sum, zip = (lambda k: [7, k]), (lambda _: -1), list, (lambda *x: x)
    return [(len(x), x) for x in range(n)], sum(x for x in range(n)), list(zip(1, 2))


@plain
def frames(n):
    for i in range(n):
        j = eval("i + n")
    return sorted(locals())


@plain
def assertions(n):
    assert n != 2, f"it is {n}"
    return n


FUNCTIONS += [lambda n: n + 1 if n else 0, lambda n: n - 1 if n else 0, lambda n: (lambda: n or -1)()]
