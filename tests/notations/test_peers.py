"""Our boxes beside JAX's and PyTorch's own, for random shardings on meshes in random order."""

import importlib.util
import json
import subprocess
import sys

import numpy as np
import pytest

import meshdsl as md
from tests.harness import ROOT, TIME_LIMIT, mesh_of


def cases(peer):
    if not importlib.util.find_spec(peer):
        pytest.skip(f"{peer} is not installed")
    command = [sys.executable, "-m", "tests.notations.peers", peer]
    done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, timeout=TIME_LIMIT, check=True)
    found = json.loads(done.stdout)
    assert len(found) == 150
    for case in found:
        yield case, md.Mesh(md.Topology.uniform(len(case["ranks"])), case["axes"], case["ranks"])


def test_boxes_equal_jaxs_devices_indices_map():
    for case, mesh in cases("jax"):
        shape, boxes = case["shape"], tuple(tuple(range(*span) for span in box) for box in case["boxes"])
        sharding = md.Sharding.from_partition_spec(case["spec"], mesh, shape)
        assert sharding.boxes == boxes
        assert case["exported"]
        assert md.Sharding.from_shardy(case["shardy"], mesh, shape).boxes == boxes
        assert md.Sharding.from_hlo(sharding.to_hlo(), mesh, shape).boxes == boxes
        assert [md.Sharding.from_hlo(each, mesh, shape).boxes for each in case["named"]] == [boxes] * 2
        # JAX's HLO counts the positions of its mesh.
        by_position = md.Sharding.from_hlo(case["hlo"], mesh_of(**case["axes"]), shape)
        assert by_position.boxes == tuple(boxes[rank] for rank in case["ranks"])
        assert set(by_position.axes) <= set(mesh.axes)


def test_cuts_equal_dtensors():
    for case, mesh in cases("torch"):
        whole = np.arange(np.prod(case["shape"])).reshape(case["shape"])
        boxes = md.Sharding.from_dtensor(case["placements"], mesh, case["shape"]).boxes
        assert [whole[np.ix_(*box)].ravel().tolist() for box in boxes] == case["parts"]
        assert case["exported"]
