"""Bad arguments are refused before any rank starts."""

import numpy as np
import pytest

from meshdsl.errors import Error
from meshdsl.runtime.arguments import check_arguments
from tests.runtime.jobs import buffer, job

JOB = job(
    [
        buffer("x", "input", "4xf32"),
        buffer("u", "mutable", "4xf32"),
        buffer("n", "input", "i8"),
        buffer("size", "input", "index", data=np.array(4)),
    ],
    "",
)
BOTH = np.zeros(8, np.float32)


def arguments(**changed):
    return list(({"x": BOTH[:4], "u": BOTH[4:], "n": 1, "size": 4} | changed).values())


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([], r"takes 4 arguments, but was given 0\. Pass x: f32\[4\], u: f32\[4\], n: i8, size: index"),
        (arguments(x=BOTH), r'"x" is f32\[4\], but was given an array of shape \(8,\)'),
        (arguments(x=np.zeros(4)), r'array of float64\. Convert it with \.astype\("float32"\)'),
        (arguments(x=np.zeros(4, ">f8")), "array of float64"),
        (arguments(x=np.ma.zeros(4, np.float32)), "a MaskedArray, whose rules"),
        (arguments(x=[np.ma.masked, *BOTH[:3]]), "a MaskedConstant, whose rules"),
        (arguments(x=None), "was given a NoneType"),
        (arguments(x=[[1], [2, 3]]), "was given a list"),
        (arguments(u=[0.0] * 4), "updated in place, but was given a list"),
        (arguments(u=np.broadcast_to(BOTH[4:], 4)), "read-only"),
        (arguments(u=np.lib.stride_tricks.as_strided(BOTH[4:], (4,), (0,))), "elements overlap"),
        (arguments(u=BOTH[3:7]), '"x" and "u" overlap'),
        (arguments(n=1.5), "can't hold 1.5"),
        (arguments(n=256), "can't hold 256"),
        (arguments(n=np.int32(1)), "array of int32"),
        (arguments(size=5), 'specialised for "size" = 4, but was given 5'),
    ],
)
def test_refusals(args, message):
    with pytest.raises(Error, match=rf"^model\.mlir:3: .*{message}"):
        check_arguments(JOB, args)


@pytest.mark.parametrize("n", [-56, 200, np.uint8(200), np.array(-56, np.int8)])
def test_a_signless_integer_takes_either_sign(n):
    assert check_arguments(JOB, arguments(n=n))[2].tolist() == -56


def test_interleaved_arrays_do_not_overlap():
    x, u, *_ = check_arguments(JOB, arguments(x=BOTH[::2], u=BOTH[1::2]))
    assert np.shares_memory(u, BOTH)
    assert not np.shares_memory(u, x)
