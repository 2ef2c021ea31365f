"""Jobs as they run on clusters: on files, on several hosts, and on unlike processors."""

import os
import platform
import shutil
import subprocess
import sys

import numpy as np
import pytest

import meshdsl as md
from tests import racks
from tests.harness import ROOT, TIME_LIMIT
from tests.runtime.launching import launch

pytestmark = pytest.mark.slow


def passes(ranks, *scenario):
    done = launch(ranks, "tests.cluster.launched", *scenario)
    assert done.stdout.count("passed") == ranks, done.stderr


def test_each_rank_reads_and_writes_its_own_box(tmp_path):
    passes(4, "files", tmp_path)


def test_an_interrupted_save_leaves_the_old_file_whole(tmp_path):
    np.save(path := tmp_path / "y.npy", np.arange(5))
    assert launch(2, "tests.cluster.launched", "killed_while_saving", path).returncode != 0
    assert list(tmp_path.glob(".y.npy.*.part")), "the save had not begun"
    np.testing.assert_array_equal(np.load(path), np.arange(5))


def test_different_plans_are_refused_and_other_hosts_get_a_warning():
    passes(2, "disagreements")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="MESHDSL_CPU has levels of x86-64 only")
def test_each_rank_gets_code_for_its_own_processor():
    passes(2, "unlike_processors")


@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("ip"), reason="namespaces need root and iproute2")
@pytest.mark.parametrize("kind", ["openmpi", "rankfile"])
def test_a_host_file_places_ranks_across_network_namespaces(tmp_path, kind):
    node = {"compute": "10 GFLOP/s", "memory": "1 GiB"}
    nodes = [
        {"name": "late", "host": f"{racks.SUBNET}.2", **node},
        {"name": "early", "host": f"{racks.SUBNET}.1", "ranks": 2, **node},
    ]
    link = {"between": ["early", "late"], "bandwidth": "1 Gb/s", "latency": "20 us"}
    topology = md.Topology.describe(nodes=nodes, links=[link])
    (tmp_path / "cluster.yaml").write_text(topology.to_yaml())
    topology.mesh(x=3).write_hostfile(tmp_path / "hosts", kind)
    placing = ["--hostfile", tmp_path / "hosts"]
    if kind == "rankfile":
        placing += ["--map-by", f"rankfile:file={tmp_path}/hosts"]
    with racks.two_racks(2, 10**9, [*placing, "-n", "3"]) as (launcher, _):
        command = [
            sys.executable,
            "-m",
            "tests.cluster.launched",
            "on_planned_hosts",
            tmp_path / "cluster.yaml",
        ]
        done = subprocess.run(
            [*launcher, "--timeout", str(TIME_LIMIT), *command],
            cwd=ROOT,
            capture_output=True,
            text=True,
            timeout=2 * TIME_LIMIT,
        )
    assert done.stdout.count("passed") == 3, done.stderr
