"""A function under `md.jit` follows every change to what it depends on."""

import math
import os
import subprocess
import sys
from types import ModuleType

import numpy as np
import pytest

import meshdsl as md
from tests.harness import ROOT, TIME_LIMIT
from tests.jit.checking import MESH, check_call

SURROUNDINGS = """
import collections, dataclasses, enum, functools, math, os, types
import numpy as np
from math import sqrt

K, ZERO, TABLE, ITEMS, TAGS, ARRAY = 2, 0.0, {"k": [2]}, [1], {1}, np.ones(3)
FROZEN = ARRAY[:]
FROZEN.flags.writeable = False
SPACE, CHAIN = types.SimpleNamespace(k=2), collections.ChainMap({"k": 2})

def helper(scale=1, *, shift=0):
    return K * scale + shift

def counter():
    k = 2
    def set(new):
        nonlocal k
        k = new
    return (lambda: k), set

get_cell, set_cell = counter()
cached = functools.cache(helper)

class Base:
    k = 2
    def method(self): return 2
    @property
    def twice(self): return 2 * self.k
    def __getitem__(self, at): return K

class Thing(Base): pass

class Point(collections.namedtuple("Point", "x")):
    def scaled(self): return self.x * K

@dataclasses.dataclass
class Record:
    k: int = 2
    items: list = dataclasses.field(default_factory=list)

class Mode(enum.Enum):
    ON = 1
    OFF = [0]

class Settings(collections.UserDict): pass

class Shown:
    label = "a"
    def __repr__(self): return self.label

SETTINGS, SHOWN, SCALED = Settings(k=2), Shown(), np.frompyfunc(lambda x: x * K, 1, 1)

THING, POINT, RECORD, MODE = Thing(), Point(1), Record(), Mode.ON
"""

WATCHED = [
    ("K", "K = 3"),
    ("K", "K = 2.0"),
    ("math.copysign(1, ZERO)", "ZERO = -0.0"),
    ("TABLE['k'][0]", "TABLE['k'][0] = 3"),
    ("TABLE.get('new', 0)", "TABLE['new'] = 3"),
    ("len(ITEMS)", "ITEMS.append(1)"),
    ("sum(TAGS)", "TAGS.add(5)"),
    ("float(ARRAY.sum())", "ARRAY[1] = 5"),
    ("float(FROZEN[1])", "ARRAY[1] = 5"),
    ("ARRAY.ndim", "ARRAY.shape = 3, 1"),
    ("SPACE.k", "SPACE.k = 3"),
    ("helper()", "K = 3"),
    ("helper()", "def helper(): return 7"),
    ("helper()", "helper.__code__ = (lambda scale, *, shift: 7).__code__"),
    ("helper()", "helper.__defaults__ = (5,)"),
    ("helper()", "helper.__kwdefaults__['shift'] = 5"),
    ("get_cell()", "set_cell(3)"),
    ("abs(K)", "abs = lambda k: 7"),
    ("sqrt(4) * float(np.sqrt(K))", "sqrt = abs"),
    ("THING.k", "Base.k = 3"),
    ("THING.k", "Thing.k = 3"),
    ("THING.twice", "THING.k = 3"),
    ("THING.method()", "THING.method = lambda: 3"),
    ("THING[0]", "K = 3"),
    ("POINT.scaled()", "K = 3"),
    ("RECORD.k", "RECORD.k = 3"),
    ("MODE is Mode.ON", "MODE = None"),
    ("Mode.OFF.value[0]", "Mode.OFF.value[0] = 3"),
    ("SETTINGS['k']", "SETTINGS['k'] = 3"),
    ("f'{SPACE}'", "SPACE.k = 3"),
    ("str(SHOWN)", "SHOWN.label = 'b'"),
    ("other.k", "other.k = 3"),
    ("other.get()", "other.k = 3"),
    ("thing[0]", "K = 3"),
    ("callback()", "K = 3"),
]
DOUBTFUL = [
    ("getattr(other, 'k')", "other.k = 3"),
    ("globals()['K']", "K = 3"),
    ("CHAIN['k']", "CHAIN['k'] = 3"),
    ("SCALED(1)", "K = 3"),
    ("cached()", "K = 3; cached.cache_clear()"),
    ("float(np.load(PATH))", "np.save(PATH, 3)"),
    ("os.path.getsize(PATH)", "np.save(PATH, [1, 2])"),
]


@pytest.mark.parametrize(("expression", "change"), WATCHED + DOUBTFUL)
def test_a_change_is_seen(expression, change, counts, tmp_path, monkeypatch):
    """The function only returns the value, so that nothing is compiled."""
    notebook, other = ModuleType("notebook"), ModuleType("other")
    monkeypatch.setitem(sys.modules, "notebook", notebook)
    exec("k = 2\ndef get(): return k", vars(other))
    (scope := vars(notebook)).update(other=other, PATH=tmp_path / "k.npy")
    np.save(scope["PATH"], 2)
    exec(SURROUNDINGS, scope)
    function = md.jit(MESH)(eval(f"lambda thing, callback: repr({expression})", scope))
    args = scope["Thing"](), scope["helper"]
    before = function(*args)
    assert function(*args) == before
    assert counts["traced"] == 1 + ((expression, change) in DOUBTFUL)
    exec(change, scope)
    assert before != function(*args) == function.__wrapped__(*args)


def test_new_contents_of_a_closed_over_array_reach_the_ranks(counts):
    weights, unused = np.arange(4.0), [0]
    function = md.jit(MESH)(lambda u: u * weights + len(unused))
    for change in (lambda: None, lambda: unused.__setitem__(0, 1), lambda: weights.__setitem__(2, math.pi)):
        change()
        check_call(function, np.ones(4))
    assert counts == {"traced": 3, "planned": 2}


def test_an_argument_that_is_also_reached_by_name():
    shared, array = {"k": 2}, np.arange(4.0)
    function = md.jit(MESH)(lambda table: (table is shared, shared["k"]))
    assert [function(each) for each in (shared, {"k": 5}, shared)] == [(True, 2), (False, 2), (True, 2)]

    @md.jit(MESH)
    def update(u):
        u += 1
        return u * array

    update.plan(array.copy())
    with pytest.raises(md.Error, match="also reads its memory through an outer variable"):
        update(array)


SCRIPT = """
import sys
import numpy as np
import meshdsl as md

mesh = md.Topology.uniform(2).mesh(x=2)
weights = np.arange(6, dtype=np.uint8) * int(sys.argv[1])

@md.jit(mesh, mesh.shard("u", "x"))
def f(u, start, steps):
    v = u.copy()
    for t in range(steps):
        v += weights
    u[start:] += v[start:]
    print(u.sum())

f(np.ones(6), 1, int(sys.argv[2]))
print(*(name in sys.modules for name in ("mlir", "networkx")))
"""


@pytest.mark.slow
def test_a_new_process_finds_the_program_on_disk(tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)

    def printed(*args):
        command, environment = [sys.executable, script, *args], os.environ | {"PYTHONPATH": str(ROOT)}
        return subprocess.check_output(command, env=environment, text=True, timeout=TIME_LIMIT).split()

    assert printed("1", "1") == ["26.0", "True", "True"]
    assert printed("1", "2") == ["41.0", "False", "False"]
    assert printed("2", "1") == ["41.0", "True", "True"]
