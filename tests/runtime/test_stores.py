"""Arrays in Zarr, HDF5 and netCDF, against what their own libraries read and write."""

import os
import sys

import numpy as np
import pytest

import meshdsl as md
from meshdsl.cli import main
from meshdsl.runtime.stores import base, saving
from meshdsl.runtime.stores.formats import reading, store_path
from tests.harness import mesh_of
from tests.runtime.launching import launch
from tests.test_docs import run_examples

h5py, netCDF4, zarr = map(pytest.importorskip, ["h5py", "netCDF4", "zarr"])

MESH = mesh_of(x=2, y=2)
X = np.arange(77.0).reshape(11, 7) - 30
SUFFIXES = [".zarr", ".h5", ".nc"]


@pytest.fixture(autouse=True)
def in_a_folder_that_keeps_no_draft(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    assert list(tmp_path.rglob(".*.part")) + list(tmp_path.rglob(".*.old")) == []


def placed(source, like=X, dims=("x", "y")):
    plan = md.plan(md.trace(lambda x: x + x, like), MESH, MESH.shard("x", *dims))
    return plan.place(source)[0]


def by_library(file, name):
    if file.endswith(".zarr"):
        return zarr.open(file, mode="r")[name][...]
    with h5py.File(file) if file.endswith(".h5") else netCDF4.Dataset(file, auto_complex=True) as opened:
        return np.ma.getdata(opened[name][...])


def save(path, array):
    saving.save_whole(store_path(path), np.asarray(array))


def load(path):
    with reading(path) as stored:
        return stored.whole()


def contents(folder):
    return {each: each.read_bytes() for each in folder.rglob("*") if each.is_file()}


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_uneven_empty_and_replicated_boxes_are_saved_and_placed(suffix):
    x = np.where(X == 3, np.nan, X)
    cases = {
        "a": (x, "x", "y"),
        "fields/b": (x[:1], ("x", "y"), None),
        "fields/c": (x, None, "y"),
        "d": (x[:0], "x", None),
    }
    for name, (array, *dims) in cases.items():
        placed(array, array, dims).save(f"run{suffix}/{name}")
    for name, (array, *_) in cases.items():
        np.testing.assert_array_equal(by_library(f"run{suffix}", name), array, strict=True)
        np.testing.assert_array_equal(placed(f"run{suffix}/{name}", array, ("y", "x")).gather(), array)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_every_type_comes_back_with_its_extremes_and_default_fill_values(suffix, monkeypatch):
    monkeypatch.setattr(base, "_BLOCK_BYTES", 16)
    arrays = {
        kind: np.array([netCDF4.default_fillvals[kind], 0, 1], kind)
        for kind in netCDF4.default_fillvals
        if kind[0] in "iuf"
    }
    arrays |= {
        "zero": np.array([-0.0]),
        "scalar": np.array(2.5),
        "complex": X * 1j,
        "swapped": X.astype(">f4"),
    }
    arrays |= {} if suffix == ".nc" else {"bool": X > 0, "half": X.astype("f2")}
    for name, array in arrays.items():
        save(f"a{suffix}/{name}", array)
        loaded = load(f"a{suffix}/{name}")
        assert loaded.shape == array.shape and loaded.tobytes() == array.astype(loaded.dtype).tobytes(), name
        assert loaded.dtype.name == array.dtype.name


@pytest.mark.parametrize(
    "options",
    [{"chunks": (4, 3)}, {"chunks": (2, 2), "shards": (8, 6)}, {"chunks": (11, 7), "zarr_format": 2}],
)
def test_a_zarr_array_whose_chunks_ranks_share_is_replaced_and_keeps_its_metadata(options):
    old = zarr.create_array(
        "x.zarr", shape=X.shape, dtype=">f8", fill_value=5, attributes={"units": "K"}, **options
    )
    old[2:] = X[2:]
    metadata, array = zarr.open("x.zarr").metadata, placed("x.zarr")
    assert (array.gather() == np.where(np.arange(11)[:, None] < 2, 5, X)).all()
    placed(-X).save("x.zarr")
    assert zarr.open("x.zarr").metadata == metadata and (zarr.open("x.zarr")[...] == -X).all()


@pytest.mark.filterwarnings("ignore:Consolidated")
@pytest.mark.parametrize("version", [2, 3])
def test_a_new_member_of_a_consolidated_group_is_seen(version):
    zarr.open_group("run.zarr", zarr_format=version, attributes={"title": "a run"}).create_array("a", data=X)
    zarr.consolidate_metadata("run.zarr")
    save("run.zarr/more/b", -X)
    group = zarr.open_consolidated("run.zarr")
    assert (group["more/b"][...] == -group["a"][...]).all() and group.attrs["title"] == "a run"
    new = group["more/b"].metadata  # As xarray needs it.
    if version == 2:
        assert (new.attributes["_ARRAY_DIMENSIONS"], new.fill_value) == (["b_0", "b_1"], None)
    else:
        assert new.dimension_names == ("b_0", "b_1")


def test_an_hdf5_dataset_keeps_its_neighbours_attributes_and_filters(tmp_path):
    with h5py.File("run.h5", "w") as file:
        file.create_dataset("x", data=X, chunks=(4, 3), compression="gzip").attrs["units"] = "K"
        file.create_dataset("lossy", data=X, scaleoffset=1)
        file["outside"] = h5py.ExternalLink("other.h5", "/")
    save("other.h5/x", X)
    (array := placed(X / 3)).save("run.h5/x")
    before = contents(tmp_path)
    with pytest.raises(md.Error, match=r"run.h5/lossy: .* would be read back as"):
        array.save("run.h5/lossy")
    for name in ("x", "new"):
        with pytest.raises(md.Error, match="in other files"):
            array.save(f"run.h5/outside/{name}")
    with h5py.File("run.h5") as file:
        with pytest.raises(md.Error, match="this file is open"):
            array.save("run.h5/x")
        assert (file["x"].attrs["units"], file["x"].compression) == ("K", "gzip")
        assert (placed(file["x"]).gather() == array.gather()).all()
    assert contents(tmp_path) == before


@pytest.mark.parametrize("format", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_netcdf_is_unpacked_and_masked_and_takes_only_what_it_can_hold(format, tmp_path):
    x = np.where(X == 20, np.nan, X / 2 + 100)
    with netCDF4.Dataset("run.nc", "w", format=format) as file:
        dims = file.createDimension("time"), file.createDimension("place", 7)
        packed = file.createVariable("packed", "i2", dims, fill_value=-1000)
        packed.scale_factor, packed.add_offset = 0.5, 100.0
        packed[:11] = np.ma.array(X / 2 + 100, mask=X == 20)
        file.createVariable("counts", "i4", dims)[:10] = X[:10]
        file.createVariable("bounded", "f8", dims).valid_max = 120.0
        file.createVariable("unset", "f4", ())
    np.testing.assert_array_equal(placed("run.nc/packed").gather(), x)
    np.testing.assert_array_equal(load("run.nc/unset"), np.float32("nan"), strict=True)
    (array := placed(x + 1)).save("run.nc/packed")
    before = contents(tmp_path)
    for name, values in [("packed", x + 0.1), ("packed", x * 1000), ("packed", X * 0 - 400), ("bounded", x)]:
        with pytest.raises(md.Error, match="would be read back as"):
            placed(values).save(f"run.nc/{name}")
    with pytest.raises(md.Error, match=r"run.nc/counts: .*has missing values"):
        placed("run.nc/counts", X.astype("i4"))
    assert contents(tmp_path) == before
    with netCDF4.Dataset("run.nc") as file:
        assert (file["packed"][...].mask == (X == 20)).all()
        np.testing.assert_array_equal(placed(file["packed"]).gather(), array.gather())
        file["counts"].set_auto_mask(False)
        assert placed(file["counts"], X.astype("i4")).gather()[-1, 0] == netCDF4.default_fillvals["i4"]


@pytest.mark.parametrize("format", ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA"])
@pytest.mark.parametrize(("length", "types"), [(11, "bd"), (None, "bd"), (None, "h")])
def test_a_netcdf_3_file_that_lacks_a_byte_is_refused(format, length, types, tmp_path):
    with netCDF4.Dataset("run.nc", "w", format=format) as file:
        file.title, dims = "a run", (file.createDimension("time", length), file.createDimension("place", 7))
        for name in types:
            file.createVariable(name, name, dims, fill_value=99)[:11] = X
    assert (load(f"run.nc/{name}") == X).all()
    # A lone variable's records have no padding, but for the last.
    os.truncate("run.nc", (tmp_path / "run.nc").stat().st_size - (3 if types == "h" else 1))
    for use in (load, lambda path: save(path, X.astype(name))):
        with pytest.raises(md.Error, match="shorter than its header says"):
            use(f"run.nc/{name}")
    with netCDF4.Dataset("run.nc") as file, pytest.raises(md.Error, match="shorter than its header says"):
        load(file[name])


@pytest.mark.parametrize("format", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_a_netcdf_template_is_filled(format):
    with netCDF4.Dataset("run.nc", "w", format=format) as file:
        file.createVariable("u", "f8", (file.createDimension("time"), file.createDimension("v_0", 7)))
    with pytest.raises(md.Error, match=r"holds float64\[0, 7\]"):
        save("run.nc/u", X.T)
    for name in ("u", "v", "marée haute", "mare\u0301e basse"):
        save(f"run.nc/{name}", X)
        assert (load(f"run.nc/{name}") == X).all()


@pytest.mark.parametrize(
    ("options", "length"),
    [
        ({"shards": (12, 8)}, 0),
        ({"compressors": {"name": "blosc", "configuration": {"clevel": 0}}}, 200),
        ({"compressors": {"id": "blosc", "clevel": 0}, "zarr_format": 2}, 200),
    ],
)
def test_a_truncated_chunk_is_refused(options, length):
    array = zarr.open_group("run.zarr", zarr_format=options.get("zarr_format", 3)).create_array(
        "x", data=X, chunks=(6, 4), **{key: options[key] for key in options.keys() - {"zarr_format"}}
    )
    assert (load("run.zarr/x") == X).all()
    os.truncate(f"run.zarr/x/{array.metadata.encode_chunk_key((0, 0))}", length)
    for source in ("run.zarr/x", array):
        with pytest.raises(md.Error, match='0" is truncated'):
            load(source)


def test_the_raw_files_of_an_external_array_must_hold_it(tmp_path):
    parts = [("a.raw", 8, 80), ("b.raw", 0, h5py.h5f.UNLIMITED)]
    with h5py.File("run.h5", "w") as file:
        file.create_dataset("x", data=X, external=parts)
    assert (load("run.h5/x") == X).all()
    for name in ("b.raw", "a.raw"):
        os.truncate(name, (tmp_path / name).stat().st_size - 1)
        with pytest.raises(md.Error, match=f'{name}" ends before'):
            load("run.h5/x")


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_what_is_refused_changes_nothing(suffix, tmp_path):
    save(f"run{suffix}/group/x", X)
    (tmp_path / f"text{suffix}").write_text("notes")
    before = contents(tmp_path)
    for path, array, message in [
        ("run{}/group/x", X[1:], r"holds float64\[11, 7\], and can't take float64\[10, 7\]"),
        ("run{}/group/x", X.astype("f4"), "can't take float32"),
        ("run{}/group", X, "no array here.* has group"),
        ("run{}", X, "no array here"),
        ("run{}/group/x/y", X, "can't write|no Zarr group"),
        ("run{}/y", X.astype(md.spec((), "bfloat16").dtype), "can't write|no type for bfloat16"),
        ("text{}/x", X, "can't write this array|no Zarr group"),
        ("absent/run{}/x", X, "can't write"),
    ]:
        with pytest.raises(md.Error, match=message):
            save(path.format(suffix), array)
    for path, like, message in [
        ("run{}/group/x", X[1:], r"was given an array of shape \(11, 7\)"),
        ("run{}/group/x", X.astype("i8"), "was given an array of float64"),
        ("run{}/y", X, "no array here.* has group"),
        ("text{}/x", X, "can't read|no such folder"),
        ("absent{}/x", X, "No such file|no such folder"),
    ]:
        with pytest.raises(md.Error, match=message):
            placed(path.format(suffix), like)
    assert contents(tmp_path) == before


def test_a_folder_with_other_files_is_not_replaced(tmp_path):
    save("x.zarr", X)
    for name in ("c/0/notes.txt", "plan.txt"):
        (tmp_path / "x.zarr" / name).write_text("mine")
        with pytest.raises(md.Error, match=f'{name[-8:]}" is no part'):
            save("x.zarr", X)
    with pytest.raises(md.Error, match="name of Zarr's metadata"):
        save("new.zarr/zarr.json", X)
    (tmp_path / "x.zarr/zarr.json").unlink()
    with pytest.raises(md.Error, match="no Zarr array, and would be lost"):
        save("x.zarr", X)


def test_a_file_that_appears_during_a_save_is_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(saving, "_verify", lambda *_: (tmp_path / "run.h5").write_text("theirs"))
    with pytest.raises(md.Error, match="written this file meanwhile"):
        save("run.h5/x", X)
    assert (tmp_path / "run.h5").read_text() == "theirs"


def test_a_missing_library_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(md.Error, match=r"run.h5/x: this needs h5py.*storage"):
        placed("run.h5/x")


@pytest.mark.slow
def test_a_function_under_jit_takes_what_its_plan_has_read():
    save("x.zarr", X)
    double = md.jit(MESH, MESH.shard("x", "x", None))(lambda x: 2 * x)
    double(*double.plan(md.spec(X.shape, float)).place("x.zarr")).save("y.zarr")
    assert (load("y.zarr") == 2 * X).all()


def test_place_takes_npy_files_and_stored_scalars():
    np.save("x.npy", X), save("run.h5/rate", 0.5)
    x, rate = md.plan(md.trace(lambda x, rate: x * rate, X, 1.0), MESH).place("x.npy", "run.h5/rate")
    assert (x.gather() == X).all() and rate == 0.5


@pytest.mark.slow
def test_the_command_reads_and_writes_stores(tmp_path, capsys):
    (
        tmp_path / "add.mlir"
    ).write_text("""func.func @add(%a: tensor<?x7xf64>, %b: tensor<?x7xf64>) -> tensor<?x7xf64> {
        %c = arith.addf %a, %b : tensor<?x7xf64>
        return %c : tensor<?x7xf64> }""")
    save("in.nc/a", X), save("in.nc/b", 2 * X), save("b.zarr", X)
    assert main(["run", "add.mlir", "--input", "in.nc", "-o", "out.zarr"]) == 0
    assert main(["run", "add.mlir", "--input", "out.zarr/out0", "b.zarr", "-o", "out.h5/sums"]) == 0
    assert (by_library("out.h5", "sums/out0") == 4 * X).all()
    for path in ("in.nc", "out.zarr"):
        assert main(["run", "add.mlir", "--input", "in.nc/a", "out.zarr/out0", "-o", path]) == 1
        assert "this is an input" in capsys.readouterr().err


@pytest.mark.slow
def test_under_a_launcher(tmp_path):
    done = launch(3, "tests.runtime.stored", tmp_path)
    assert done.stdout.count("passed") == 3, done.stderr


@pytest.mark.slow
def test_the_manuals_example_runs():
    assert np.allclose(run_examples("docs/storage.md")["anomaly"].gather().sum(0), 0)
