"""Fourier transforms on real ranks, against NumPy's and SciPy's: their values, errors and traffic."""

import math

import numpy as np
import pytest
import scipy.fft
from scipy import fftpack, signal

import meshdsl as md
from tests.accuracy import assert_as_accurate
from tests.frontends.numpy.checking import check_traced
from tests.harness import TIME_LIMIT, fast_links, mesh_of, transfers

RANDOM = np.random.default_rng(0)


def noise(*shape):
    return RANDOM.normal(size=shape) + 1j * RANDOM.normal(size=shape)


def sent(plan):
    return sum(each.nbytes for each in transfers(plan))


@pytest.mark.slow
def test_every_kind_of_length_is_as_accurate_as_pocketfft():
    """Each radix, Bluestein's algorithm, and folded lines. The error may be half as large again."""

    def transforms(z, single):
        rows, columns, line = z[:19], z.T[:, :37], z.ravel()
        return [
            *(scipy.fft.fft(rows, n) for n in (1, 2, 105, 127, 131, 512)),
            *(scipy.fft.ifft(columns, n, 0) for n in (16, 143)),
            *(scipy.fft.rfft(rows.real, n) for n in (2, 33, 286)),
            *(scipy.fft.irfft(columns, n, 0) for n in (32, 262)),
            scipy.fft.rfft(columns.imag, 32, 0),
            scipy.fft.irfft(rows, 210),
            scipy.fft.ifft(line, 4480),
            scipy.fft.fft(line, 2053),
            scipy.fft.rfft(single.real, 286),
            scipy.fft.irfft(single, 32, 0),
            scipy.fft.fft(single, 131),
        ]

    args = noise(40, 300), noise(20, 150).astype(np.complex64)
    results = md.plan(md.trace(transforms, *args), fast_links(3).mesh(x=3)).run(*args, timeout=TIME_LIMIT)
    extended = transforms(*(each.astype(np.clongdouble) for each in args))
    for ours, theirs, exact in zip(results, transforms(*args), extended, strict=True):
        assert_as_accurate(ours, (exact + 1.5 * (theirs - exact)).astype(theirs.dtype), exact, ours.shape)


@pytest.mark.slow
def test_shards_may_be_uneven_or_empty_and_nan_stays_in_its_line(tmp_path):
    def transforms(x, z):
        return np.fft.rfft(x), np.fft.fft(x, axis=1), np.fft.irfft(z), np.fft.irfft(z, 7), np.fft.fft(x[:0])

    x, z = RANDOM.normal(size=(2, 5, 12)), noise(11, 5)
    x[1, 3, 4], x[0, 1] = np.nan, 1e200
    z.imag[2, 0] = np.nan  # It is ignored, as a real signal has none.
    mesh, program = fast_links(3).mesh(x=3), md.trace(transforms, x, z)
    plan = md.plan(program, mesh, mesh.shard("x", "x", None, None), mesh.shard("z", None, "x"))
    plan.save(tmp_path / "plan.json")
    loaded = md.Plan.load(tmp_path / "plan.json")
    assert loaded == plan == md.plan(program, mesh, mesh.from_transform(plan.transform_ir))
    assert "irfft needs all of it at once" in str(plan.explain())
    for ours, theirs in zip(loaded.run(x, z, timeout=TIME_LIMIT), transforms(x, z), strict=True):
        np.testing.assert_array_equal(np.isnan(ours), np.isnan(theirs))
        np.testing.assert_allclose(ours, theirs, rtol=1e-12, atol=1e-12)


@pytest.mark.slow
def test_an_input_with_other_readers_survives():
    def transforms(z):
        doubled = 2 * z
        spectrum, total = np.fft.fft(doubled), np.zeros_like(z)
        for _ in range(20):
            total += np.fft.ifft(spectrum, axis=0) + np.fft.fft(total, norm="forward")
        return doubled, spectrum, total, np.fft.ifft(spectrum), np.fft.fft(z[:])

    check_traced(transforms, noise(6, 6))


@pytest.mark.slow
def test_hermitian_transforms_and_scipys_arguments():
    def transforms(x, z):
        return [
            np.fft.hfft(z, norm="ortho"),
            np.fft.hfft(z, 7, 0),
            np.fft.ihfft(x, norm="forward"),
            np.fft.irfftn(z, (6, -1), (0, 1)),
            np.fft.ifftn(z, (4, 6), (0, 0)),
            scipy.fft.hfft2(z),
            scipy.fft.ihfftn(x, (4, 6), None, "ortho", False, 2),
            scipy.fft.fftn(x.astype(np.float16), axes=1),
            scipy.fft.fftshift(scipy.fft.irfftn(z, 6)),
        ]

    check_traced(transforms, RANDOM.normal(size=(4, 6)), noise(6, 4))


@pytest.mark.slow
def test_cosine_and_sine_transforms():
    def transforms(x, z):
        each_type = [f(x, type) for f in (scipy.fft.dct, scipy.fft.dst) for type in (1, 2, 3, 4)]
        return [
            *each_type,
            scipy.fft.idct(x, 1, norm="ortho"),
            scipy.fft.idst(x, 3, 6, 0, "forward", orthogonalize=True),
            scipy.fft.dctn(z, norm="ortho"),
            scipy.fft.idstn(x.astype(np.float32), s=(3, 6), norm="ortho", orthogonalize=False),
        ]

    check_traced(transforms, RANDOM.normal(size=(4, 6)), noise(6, 6))


@pytest.mark.slow
def test_fftpack_convolutions_and_analytic_signals():
    def transforms(x, z):
        spectrum = scipy.fft.fft(x.T)
        spectrum.reshape(-1)[0] = 0  # It is a view only of a row-major result.
        return [
            spectrum,
            fftpack.ifft2(fftpack.fft(x), (3, 4)),
            fftpack.irfft(2 * fftpack.rfft(x, axis=0), 3, 0),
            fftpack.irfft(fftpack.rfft(x, 3), 4),
            fftpack.idct(x, n=3),
            fftpack.idstn(x, 3, 3, 0, "ortho"),
            signal.fftconvolve(x, x[:2, :3], "same"),
            signal.fftconvolve(z[:1], x, "valid", 1),
            signal.oaconvolve(x[0, :2].astype(int), [1, 2]),
            signal.hilbert(x, axis=0),
            signal.hilbert(x, 3),
            np.fft.fftshift(x, (1, 1)),
        ]

    check_traced(transforms, RANDOM.normal(size=(4, 6)), noise(2, 3))


@pytest.mark.parametrize(
    ("message", "function"),
    [
        ("axes must be unique", lambda x: scipy.fft.fftn(x, axes=(0, -2))),
        ("different lengths", lambda x: np.fft.fftn(x, (2,), (0, 1))),
        ("at least 1 axis", lambda x: scipy.fft.rfftn(x, axes=())),
        ("out of bounds", lambda x: np.fft.fft2(x[0])),
        ("np.fft.rfft", lambda x: np.fft.rfft(x * 1j)),
        ("over the limit", lambda x: np.fft.fft(x, 2**62)),
        ("at least as large", lambda x: signal.fftconvolve(x, x.T, "valid")),
        ("of one rank", lambda x: signal.fftconvolve(x, x[0])),
        ("must be real", lambda x: fftpack.irfft(x * 1j)),
        ("no type 5", lambda x: scipy.fft.dct(x, 5)),
        ("at least 2 points", lambda x: scipy.fft.dct(x, 1, 1)),
        ("number of data points", lambda x: scipy.fft.dst(x, n=-1)),
        ("Invalid norm", lambda x: scipy.fft.dst(x, norm="half")),
    ],
)
def test_bad_arguments_are_refused(message, function):
    with pytest.raises(md.Error, match=message):
        md.trace(function, np.ones((3, 4)))


@pytest.mark.slow
@pytest.mark.parametrize("axes", [{"a": 3}, {"a": 2, "b": 2}], ids=["slabs", "pencils"])
def test_a_cube_sends_only_its_transposes(axes):
    """Each axis of the mesh must once give up the dimension that it splits, and keeps its own share."""
    x, mesh = RANDOM.normal(size=(48, 50, 48)), mesh_of(**axes)
    given = mesh.shard("x", *[*axes, None, None][:3])
    plan = check_traced(lambda x: np.fft.rfftn(x), x, mesh=mesh, directives=[given])
    least = sum(1 - 1 / size for size in axes.values()) * np.fft.rfftn(x).nbytes
    measured = sum(each.measured_bytes for each in plan.profile(x, repeats=1, timeout=TIME_LIMIT).steps)
    assert 0.9 * least < measured <= 1.25 * least


@pytest.mark.parametrize(("axes", "transposes"), [({"a": 8}, 2), ({"a": 8, "b": 8}, 4)])
def test_the_inverse_retraces_the_transposes(axes, transposes):
    mesh = mesh_of(**axes)
    program = md.trace(lambda z: np.fft.ifftn(np.fft.fftn(z) ** 2), md.spec((256,) * 3, complex))
    plan = md.plan(program, mesh, mesh.shard("z", *[*axes, None, None][:3]))
    assert sent(plan) <= 1.15 * transposes * 7 / 8 * 16 * 256**3
    assert max(plan.cost.memory) < 8 * 16 * 256**3 / math.prod(axes.values())


@pytest.mark.parametrize("length", [1000, 4099])
def test_a_batch_sends_nothing(length):
    mesh = mesh_of(x=4)
    program = md.trace(lambda x: np.fft.irfft(np.fft.rfft(x), length), md.spec((512, length), float))
    assert not md.plan(program, mesh, mesh.shard("x", "x", None)).communication


def test_one_long_line_is_never_gathered():
    mesh, nbytes = mesh_of(x=16), 16 * 2**26
    plan = md.plan(md.trace(lambda z: np.fft.fft(z), md.spec((2**26,), complex)), mesh, mesh.shard("z", "x"))
    assert sent(plan) <= 3 * nbytes
    assert max(plan.cost.memory) < 6 * nbytes / 16


def test_transforms_of_one_length_share_their_code():
    program = md.trace(lambda z: np.fft.ifftn(np.fft.fftn(z) ** 2), md.spec((24,) * 3, complex))
    assert md.plan(program, mesh_of(x=2)).spmd_ir.count("func.func private @fft.butterflies") == 1


@pytest.mark.slow
def test_threads_share_the_lines():
    mesh, z = mesh_of(x=1), noise(300, 300)
    plan = check_traced(lambda z: np.fft.fft2(z), z, mesh=mesh, directives=[mesh.threads(3)])
    assert len({plan.run(z).tobytes() for _ in range(30)}) == 1  # A race shows only now and then.
