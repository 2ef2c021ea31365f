import numpy as np
import pytest
from matplotlib.figure import Figure

import meshdsl as md
from meshdsl.sharding.cuts import Cut
from tests.figures.drawn import (
    assert_apart,
    assert_headings_fit,
    corners,
    notes,
    rendered,
    schedule,
    shown,
    tagged,
    words,
)
from tests.harness import mesh_of


def sharding(axes, shape, dims, ranks=None):
    """Each of `dims` is an axis's one-letter name, or a space."""
    cuts = [
        None
        if axis == " "
        else Cut.of_sizes((axis,), [len(each) for each in np.array_split(range(extent), axes[axis])])
        for extent, axis in zip(shape, dims, strict=True)
    ]
    return md.Sharding(mesh_of(**axes), shape, tuple(cuts), ranks)


@pytest.mark.parametrize(
    ("case", "labels", "note"),
    [
        (({"x": 4}, (), ""), ["ranks 0–3"], "Every rank has all of it."),
        (({"x": 4}, (3,), "x"), [f"rank {rank}\n1 long" for rank in range(3)], "Nothing is on rank 3."),
        (({"x": 4}, (8, 6), "  ", (2,)), ["rank 2\n8 × 6"], "Nothing is on ranks 0, 1, 3."),
        (
            ({"x": 2, "y": 2}, (5, 6), " y"),
            ["ranks 0, 2\n5 × 3", "ranks 1, 3\n5 × 3"],
            "Each tile is on 2 ranks.",
        ),
        (({"x": 2}, (0, 4), " x"), [], "It has no elements."),
        (
            ({"x": 2}, (2, 3, 4, 5, 6, 7), "   x  "),
            ["rank 0\n2 × 3 × 4 × 3 × 6 × 7", "rank 1\n2 × 3 × 4 × 2 × 6 × 7"],
            "Uneven: 2 × 3 × 4 × 2–3 × 6 × 7.",
        ),
    ],
)
def test_tiles_name_their_ranks(case, labels, note):
    figure = rendered(sharding(*case).plot())
    assert words(figure, "owners") == labels
    assert notes(figure) == note
    assert_headings_fit(figure)


def test_uneven_cuts_are_to_scale_and_slivers_can_be_seen():
    figure = rendered(md.Sharding(mesh_of(x=2), (100,), (Cut(("x",), (30,), descending=True),)).plot())
    near, far = corners(figure, "tiles")
    assert np.allclose(near[:, 0], [0.3, 0]) and np.allclose(far[:, 0], [1, 0.3])
    assert [label.get_text() for label in figure.axes[0].get_xticklabels()] == ["0", "30", "100"]
    near, far = corners(md.Sharding(mesh_of(x=2), (10**6,), (Cut(("x",), (1,)),)).plot(), "tiles")
    assert far[0, 0] > 0.1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("axes", "shape"),
    [
        ({"x": 1024}, (5000,)),
        ({"x": 16, "y": 8, "z": 8}, (1025, 1024, 1000)),
        ({"a": 4, "b": 4, "c": 4, "d": 4, "e": 2, "f": 2}, (8, 9, 8, 8, 8, 8)),
    ],
)
def test_1024_tiles_and_their_labels_do_not_overlap(axes, shape):
    figure = rendered(sharding(axes, shape, "".join(axes)).plot())
    near, far = corners(figure, "tiles")
    overlaps = (np.minimum(far[:, None], far) - np.maximum(near[:, None], near) > 1e-9).all(axis=2)
    assert np.array_equal(overlaps, np.eye(1024, dtype=bool))
    assert_apart([*figure.axes[0].get_xticklabels(), *shown(figure, "caption")])
    assert_apart(figure.axes[0].get_yticklabels())
    assert_headings_fit(figure)


def test_a_panel_is_captioned_with_the_slice_of_its_tiles():
    figure = rendered(sharding({"x": 2, "y": 3, "z": 3}, (9, 6, 6), "xyz").plot())
    assert words(figure, "caption") == ["[0:5, :, :]", "[5:9, :, :]"]
    near, _ = corners(figure, "tiles")
    assert (near[:, 0] > 1).tolist() == [False] * 9 + [True] * 9


@pytest.mark.slow
def test_halos_are_on_the_sides_that_have_neighbours():
    figure = rendered(schedule("wave").plot_tiles("u"))
    (near, far), (outer_near, outer_far) = corners(figure, "tiles"), corners(figure, "halos")
    assert (near > outer_near).tolist() == [[False, False], [True, False], [False, True], [True, True]]
    assert (far < outer_far).tolist() == [[True, True], [False, True], [True, False], [False, False]]
    assert "4 × 4 × 0 deep" in notes(figure)
    assert not tagged(schedule("wave").plot_tiles("courant"), "halos")


def test_periodic_halos_reach_past_the_edge():
    plan = schedule("shallow_water")
    figure = plan.plot_tiles(plan.program.args[0])
    assert (corners(figure, "tiles")[1] < corners(figure, "halos")[1]).all()


@pytest.mark.slow
def test_deep_halos_show_their_depth():
    plan = schedule("wave")
    mesh = plan.mesh
    deep = md.plan(plan.program, mesh, mesh.shard("u", "x", None, None), mesh.deepen("t", 2))
    assert "16 × 0 × 0 deep" in notes(deep.plot_tiles("u"))


def test_a_plan_shows_its_largest_split_tensors():
    figure = rendered(schedule("transformer").plot_tiles())
    assert [ax.get_title("left").split(":")[0] for ax in figure.axes] == ["x", "wq", "wk", "w1", "w2", "y"]
    assert figure.get_supxlabel().startswith("6 of 14")
    assert_headings_fit(figure)


def test_bad_requests_are_refused():
    plan = schedule("mlp")
    with pytest.raises(md.Error, match="w3"):
        plan.plot_tiles("w3")
    with pytest.raises(md.Error, match="room for one tensor"):
        plan.plot_tiles("x", "w1", ax=Figure().add_subplot())
    with pytest.raises(md.Error, match="one matplotlib Axes, not ndarray"):
        plan.plot_links(ax=Figure().subplots(2))


def test_a_cyclic_dimension_shows_its_first_cycles():
    cuts = Cut.cyclic(("x",), 2, 3), Cut.cyclic(("y",), 2, 2)
    figure = md.Sharding(mesh_of(x=2, y=2), (1000, 7), cuts).plot()
    (tiles,) = tagged(figure, "tiles")
    assert len(tiles.get_paths()) == 8 * 4 and len(set(map(tuple, tiles.get_facecolors()))) == 4
    assert "Dimension 0 is drawn up to 24" in notes(figure)
