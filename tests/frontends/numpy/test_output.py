"""What a traced function prints, logs and saves must be what it does on plain NumPy."""

import contextlib
import io
import logging
import sys
import time
import warnings
from builtins import print
from functools import cache, partial
from pathlib import Path

import numpy as np
import pytest

import meshdsl as md
from meshdsl.frontends.numpy.output import percent_format
from meshdsl.spmd.steps import OutputStep
from tests.harness import TIME_LIMIT, fast_links

U = np.arange(70.0).reshape(10, 7) ** 2 / 8
V = np.array([0.5, -1.25, 3.0, 8.0])
MESH = fast_links(3).mesh(x=3)
LOGGER = logging.getLogger("tests.output")


def planned(function, *args, directives=()):
    return md.plan(md.trace(function, *args), MESH, *directives)


def files_in(folder):
    found = {}
    for path in folder.iterdir():
        if path.suffix == ".npz":
            with np.load(path) as archive:
                found[path.name] = {key: (x.dtype, x.tolist()) for key, x in archive.items()}
        elif path.suffix == ".npy":
            found[path.name] = (array := np.load(path)).dtype, array.shape, array.tolist()
        else:
            found[path.name] = np.loadtxt(path).tolist() if path.suffix == ".gz" else path.read_bytes()
    return found


@pytest.fixture
def effects_of(capsys, caplog, tmp_path_factory, monkeypatch):
    """Calls a function on copies in a new folder, and gives what it printed, logged and saved."""
    caplog.set_level(logging.INFO, LOGGER.name)

    def observe(function, *args):
        monkeypatch.chdir(folder := tmp_path_factory.mktemp("output"))
        caplog.clear()
        function(*(each.copy() if isinstance(each, np.ndarray) else each for each in args))
        logged = [(x.name, x.levelno, x.lineno, x.message) for x in caplog.records]
        return *capsys.readouterr(), logged, files_in(folder)

    return observe


def check_output(effects_of, function, *args, directives=()):
    plans = []
    assert effects_of(lambda: plans.append(planned(function, *args, directives=directives))) == (
        "",
        "",
        [],
        {},
    )
    expected = effects_of(function, *args)
    assert any(expected)
    assert effects_of(lambda *given: plans[0].run(*given, timeout=TIME_LIMIT), *args) == expected
    return plans[0]


@pytest.mark.slow
def test_values_print_as_they_do_untraced(effects_of):
    def show(u, v, dt):
        total, small = v.sum(), v.astype(np.float32)[1]
        print("plain", 1, [2.0], sep="|", end="!\n")
        print(u, v > 0, total, small, dt, u[::4, 1], np.array(total), v[:0], u.astype(np.uint8)[9])
        print(repr(v), repr(total), repr(dt), [small, (dt, v[0] > 0)], {"z": (v * 1j)[1]})
        print(f"{total:+9.3f} {small!r:>20} {dt=} {v.argmax():03d} {total:.1%}", file=sys.stderr, flush=True)
        print(f"{dt:.2e} {v.astype(np.float16)}", str(v.argmax()).zfill(3))
        print(percent_format("%5.2f%% %-*d|%s %6s %c", (total, 4, dt, v, f"{dt}", 65)))
        print(percent_format("%(a)g %(b)s", {"a": small, "b": "b"}), percent_format("%x", v.argmax()))
        with np.printoptions(precision=1, threshold=8):
            print(u / 3)
        sys.stdout.write(f"{total}".replace(".", ",") + "\n")
        sys.stderr.writelines(["a", "b\n"])
        LOGGER.info("total %.3e of %s", total, v)
        LOGGER.log(logging.ERROR, f"dt is {dt}")
        LOGGER.debug(f"unseen {dt}")
        LOGGER.warning("plain")
        before = f"{v}"
        v *= 2
        print(before, v)

    check_output(effects_of, show, U, V, 0.25, directives=[MESH.shard("u", "x", None), MESH.shard("v", "x")])


def diffuse(u):
    def step(t):
        u[1:-1] = (u[:-2] + u[2:]) / 2
        md.cond(t % 4 == 0, lambda: snapshot(t), lambda: None)

    def snapshot(t):
        print(f"step {t}: {u.max():.4f}")
        np.save(f"u_{t:04d}", u)

    md.loop(10, step)
    print("done")


def test_a_loop_takes_snapshots_and_gathers_nothing_between_them(effects_of, tmp_path):
    plan = check_output(effects_of, diffuse, U, directives=[MESH.shard("u", "x", None)])
    assert {each.kind for each in plan.communication if each.tensor.startswith("u")} == {"halo"}
    saved = [step for step, _ in plan._data.spmd.find(OutputStep) if step.node.action.writes_file]
    assert [step.operands[0].sharding.axes for step in saved] == [("x",)]

    plan.save(tmp_path / "plan.json")
    loaded = md.Plan.load(tmp_path / "plan.json")
    assert loaded == plan
    assert 'np.save "u_{}"' in loaded.explain().partition("Files that a run writes")[2]
    assert effects_of(loaded.run, U) == effects_of(diffuse, U)
    assert effects_of(lambda u: plan.profile(u, repeats=1), U) == ("", "", [], {})
    with pytest.raises(md.Error, match="no Python to print or save with"):
        plan.emit_object(tmp_path)


def wave(u, old):
    def step(t, state):
        now, before = state
        text = f"{before[1]}"
        before[1:-1] = now[:-2] + now[2:] - before[1:-1]
        md.cond(t % 50 == 1, lambda: report(text, before), lambda: None)
        return before, now

    def report(text, now):
        print(text, (now @ now).max(), (now[2:] - now[:-2]).min())
        np.save("symmetric", now + now.T)

    return md.loop(200, step, (u, old))


def test_a_costly_report_neither_replicates_the_loop_nor_burdens_its_other_steps():
    plan = planned(wave, *[md.spec((900, 900), "float64")] * 2)
    assert plan.sharding("u").axes == ("x",)
    assert {each.kind for each in plan.communication if each.count > 4} <= {"halo"}
    assert {each.count for each in plan.communication if each.kind == "all_gather"} == {4}


@pytest.mark.slow
def test_reports_beside_swapped_buffers_overlap_and_threads(effects_of):
    square = np.arange(49.0).reshape(7, 7) % 5
    directives = [MESH.shard("u", "x", None), MESH.overlap(), MESH.threads(2)]
    plan = check_output(effects_of, wave, square, square.T.copy(), directives=directives)
    assert any(each.overlapped for each in plan.communication)
    assert md.plan(plan.program, MESH, MESH.from_transform(plan.transform_ir), MESH.threads(2)) == plan


def test_a_jitted_function_prints_in_every_call_and_when_it_comes_from_the_disk(capsys):
    def show(v, label):
        print(label, v.astype(np.uint8)[2:])

    for jitted in (md.jit(MESH)(show), md.jit(MESH)(show)):
        assert [jitted(V, "a"), jitted(2 * V, "a"), jitted(V, "b")] == [None] * 3
        assert capsys.readouterr().out == "a [3 8]\na [ 6 16]\nb [3 8]\n"
    with np.printoptions(formatter={"int": hex}):
        jitted(V, "a")
    assert capsys.readouterr().out == "a [0x3 0x8]\n"


@pytest.mark.slow
def test_files_and_nested_regions(effects_of):
    def write(u, v):
        def halve(x):
            print("halving", x)
            return x / 2

        def row(i):
            md.loop(2, lambda j: print(i, j, repr(i), u[i, j]))
            u[i] += 1
            np.savetxt(Path(f"row{i}.txt"), u[i], header=f"row {i}")

        last = md.while_loop(lambda x: x.max() > 1, halve, v)
        md.loop(3, row)
        md.scan(lambda total, x: (print(total) or total + x, None), 0.0, v)
        md.cond(v[0] > 1, lambda: print("large"), lambda: print("small"))
        np.save(Path(f"last{v.argmax()}").with_suffix(".npy"), last)
        np.save(f"{v[0]:.2f}", u.T[::2])
        np.save("constant.npy", [1, 2])
        np.save(file="scalar", arr=(u @ u.T).sum())
        np.savez("all", u, v > 0, same=u, out=u.astype(np.uint16), zeros=np.zeros((5, 2)), n=3)
        np.savez_compressed("small.npz", v=v)
        np.savetxt("u.csv", u[:, :2], ["%.1f", "%d"], ",", footer="end", comments="% ")
        np.savetxt("u.gz", u)

    check_output(effects_of, write, U, V, directives=[MESH.shard("u", None, "x")])


def test_output_comes_before_a_failure_and_a_failed_write_is_an_error(capsys, tmp_path, monkeypatch):
    def walk(v, at):
        print("reading", at[0])
        np.save(f"folder{at[1]}/v", v[at[0]])

    monkeypatch.chdir(tmp_path)
    plan = planned(walk, V, np.zeros(2, int))
    with pytest.raises(md.Error, match=r"test_output.py:\d+: folder1/v.npy: can't write this file: No such"):
        plan.run(V, np.array([0, 1]))
    with pytest.raises(md.Error, match="out of bounds"):
        plan.run(V, np.array([9, 1]))
    (tmp_path / "folder1").mkdir()
    plan.run(V, np.array([2, 1]))
    assert capsys.readouterr().out == "reading 0\nreading 9\nreading 2\n"
    assert np.load("folder1/v.npy") == V[2]


@pytest.mark.slow
def test_a_side_that_raises_or_exits_does_its_output_first(capsys, tmp_path):
    def grow(v, limit):
        for t in range(50):
            v = v * 2
            if v[0] < 0:
                sys.exit("negative")
            if v.max() > limit:
                print("diverged at", t)
                np.save(tmp_path / "last", v + 1)
                raise ValueError("too large")
        return v

    plan = planned(grow, V, 1.0, directives=[MESH.shard("v", "x")])
    assert (plan.run(V, np.inf) == V * 2**50).all() and not list(tmp_path.iterdir())
    with pytest.raises(md.Error, match="ValueError: too large"):
        plan.run(V, 100.0)
    assert capsys.readouterr().out == "diverged at 3\n"
    assert (np.load(tmp_path / "last.npy") == V * 16 + 1).all()
    with pytest.raises(md.Error, match=r"test_output.py:\d+: SystemExit: negative"):
        plan.run(-V, np.inf)


def test_a_warning_comes_only_from_a_run_that_reaches_it():
    class Slow(RuntimeWarning):
        pass

    def check(v):
        if v[0] < 0:
            warnings.warn(f"{v[0]:.2f} is left", Slow, stacklevel=1)
        return v + 1

    with warnings.catch_warnings(action="error"):
        (plan := planned(check, V)).run(V)
    with pytest.warns(RuntimeWarning, match="^-0.50 is left$") as caught:
        plan.run(-V)
    assert [each.filename for each in caught] == [__file__]


def test_an_open_file_gets_no_text_that_only_a_run_can_decide(tmp_path):
    def note(v, write):
        if v[0] < 0:
            write()
        return v + 1

    def count(v):
        with (tmp_path / "counts").open("w") as file:
            for t in range(20):
                file.write("step\n")
                print(t, file=file)
        return v + 1

    with (tmp_path / "log").open("w") as log:
        for write in (
            lambda: log.write("negative"),
            lambda: log.writelines(["negative"]),
            lambda: print("negative", file=log),
        ):
            with pytest.raises(md.Error, match=r"prints only to sys\.stdout"):
                md.trace(partial(note, write=write), V)
    assert not (tmp_path / "log").read_text()
    md.trace(count, V)
    assert (tmp_path / "counts").read_text() == "".join(f"step\n{t}\n" for t in range(20))


def test_a_trace_that_fails_shows_what_was_printed():
    def mismatched(v):
        print("shape", v.shape, "sum", v.sum())
        return v + np.ones(3)

    with pytest.raises(md.Error) as caught:
        md.trace(mismatched, V)
    assert [each.splitlines()[1:] for each in caught.value.__notes__] == [["  shape (4,) sum {}"]]


@pytest.mark.slow
def test_a_run_that_prints_for_ever_shows_it_and_times_out(capsys):
    plan = planned(lambda v: md.while_loop(lambda x: x[0] > 0, lambda x: print("again") or x + 1, v), V)
    plan.run(-V, timeout=TIME_LIMIT)  # Ends at once, and takes compiling out of the next call's second.
    with pytest.raises(md.Error, match="did not finish"):
        plan.run(V, timeout=1)
    assert capsys.readouterr().out.startswith("again\n")


@pytest.mark.slow
def test_a_table_replaces_no_source(tmp_path):
    (script := tmp_path / "script.py").write_text("import numpy\n")
    with pytest.raises(md.Error, match="no table of numbers, and would be lost"):
        planned(lambda v: np.savetxt(script, v), V).run(V)
    assert script.read_text() == "import numpy\n"


def escaping(v):
    texts = []
    md.loop(2, lambda i: print(texts.append(f"{v[i]}")))
    print(*texts)


@pytest.mark.parametrize(
    ("words", "attempt"),
    [
        ("has no characters", lambda v: v * (str(v[0]) == "0.5")),
        ("has no characters", lambda v: {str(v[0]): v}),
        ("doesn't output it", lambda v: v * (f"v={v[0]}" == "v=0.5")),
        ("doesn't output it", lambda v: v * len(f"{v[0]}")),
        ("has no characters", lambda v: v * float(f"{v[0]:.1f}")),
        ("doesn't output it", lambda v: {"v0.5": v}[f"v{v[0]}"]),
        ("doesn't output it", lambda v: Path(f"u{v[0]}.txt").write_text("")),
        ("doesn't output it", lambda v: print([f"v={v[0]}"])),
        ("computes something else", lambda v: print(text := f"v={v[0]}") or v * ("nan" in text)),
        ("has no characters", lambda v: print(f"v={v[0]}".replace(".", ","))),
        ("has no characters", lambda v: print(f"v={v[0]}".rjust(12, "*"))),
        ("has no characters", lambda v: np.save(f"v{v.argmax()}".zfill(8), v)),
        ("has no characters", lambda v: np.save(Path(f"v{v[0]}").with_suffix(".npy"), v)),
        ("formatting fails: Unknown format code 'd'", lambda v: print(f"{v[0]:d}")),
        ("formatting fails: unsupported format", lambda v: print(f"{v:.2f}")),
        ("prints only to sys.stdout", lambda v: print(v, file=io.TextIOWrapper(io.BytesIO()))),
        ("decides which text", lambda v: print("yes" if v[0] > 0 else "no")),
        ("has no characters", lambda v: print(text := str(v[1])) or v * text.startswith("-")),
        ("has no characters", lambda v: print(text := str(v[1])) or v * (text[0] == "-")),
        ("has no characters", lambda v: print(text := str(v.argmax())) or v * text.isdigit()),
        ("only by name", lambda v: np.save(io.BytesIO(), v)),
        ("np.savetxt fails: fmt has wrong", lambda v: np.savetxt("v.txt", v, fmt="%d %d")),
        ("would miss what a run writes", lambda v: np.save("v", v) or np.load("v.npy")),
        ("a branch that has ended|the body changes", escaping),
        ("depends on|can't be traced|mask", lambda v: print(v[v > 0])),
    ],
)
def test_text_never_passes_for_a_value(words, attempt, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(md.Error, match=words) as caught:
        md.trace(attempt, V)
    assert caught.value.location.file == __file__
    assert (list(tmp_path.iterdir()), "\0" in str(caught.value)) == ([], False)


def test_messages_that_cannot_wait_for_the_run_are_readable():
    def fails(v):
        raise ValueError(f"bad {v} and {v[0]:.2f}")

    with pytest.raises(ValueError, match=r"^bad <traced float64\[4\]> and <traced float64\[\]>$"):
        md.trace(fails, V)
    with pytest.raises(md.Error, match=r"can't count to <traced float64\[4\]>"):
        md.trace(lambda v: md.loop(v, print), V)
    logger = logging.Logger("unnamed")
    logger.addHandler(logging.StreamHandler(stream := io.StringIO()))
    md.trace(lambda v: logger.info("sum %.3e", v.sum()) or v + 1, V)
    assert stream.getvalue().startswith("sum <traced float64[]>\n")


def test_what_only_tracing_knows_is_not_printed_by_runs(capsys):
    @cache
    def table():
        print("filling the table")
        return np.arange(4.0)

    def function(v):
        print(f"at {time.time():.1f} s of 60:", (v * table()).sum())
        with contextlib.redirect_stdout(None):
            print("unseen")

    with pytest.warns(UserWarning, match="only tracing knows"):
        plan = planned(function, V)
    assert capsys.readouterr().out == "filling the table\n"
    plan.run(V)
    assert capsys.readouterr().out == "at ? s of 60: 28.75\n"


@pytest.mark.parametrize(
    ("old", "new"),
    [("stdout", "system"), ("str", "eval"), (r"operand\22: 0", r"operand\22: 1"), ("float64", "int8")],
)
def test_an_output_that_was_edited_is_refused(old, new):
    text = md.trace(lambda v: print(v), V).source.text
    assert text.count(old) == 1
    with pytest.raises(md.Error, match="this output is damaged"):
        md.plan(md.Program.parse(text.replace(old, new)), MESH)
