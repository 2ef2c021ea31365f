import pytest

import meshdsl as md
from meshdsl.cli import main
from meshdsl.runtime.mpi.plan_check import misplaced

pytestmark = pytest.mark.slow

NODE = {"compute": "10 GFLOP/s", "memory": "1 GiB"}


def cluster(*nodes):
    links = [{"between": [node["name"], "hub"], "bandwidth": "1 GB/s", "latency": "1 us"} for node in nodes]
    return md.Topology.describe(nodes=[node | NODE for node in nodes], switches=["hub"], links=links)


@pytest.mark.parametrize(
    ("launcher", "lines"),
    [
        ("openmpi", ["a slots=2", "gpu slots=2"]),
        ("rankfile", ["rank 0=a slot=0-1", "rank 1=a slot=2-3", "rank 2=gpu slot=0", "rank 3=gpu slot=1"]),
        ("mpich", ["a:2", "gpu:2"]),
        ("slurm", ["a", "a", "gpu", "gpu"]),
    ],
)
def test_host_files_list_the_slots_in_use(launcher, lines):
    topology = cluster(
        {"name": "a", "ranks": 2, "cores": 4}, {"name": "idle"}, {"name": "gpu", "devices": "d[0-1]"}
    )
    assert md.Mesh(topology, {"x": 4}, [4, 0, 3, 1]).hostfile(launcher).splitlines() == lines


def test_ranks_that_alternate_between_hosts_need_a_rank_file():
    mesh = cluster(*({"name": f"rank{at}", "host": "ab"[at % 2]} for at in range(3))).mesh(x=3)
    assert mesh.hostfile("mpich") == "a:1\nb:1\na:1\n"
    assert mesh.hostfile("rankfile").splitlines()[2] == "rank 2=a slot=1"
    with pytest.raises(md.Error, match="rankfile"):
        mesh.hostfile("openmpi")


@pytest.mark.parametrize("name", ["-oProxyCommand", "a;b", "a b", "a\nb slots=9", "$(a)"])
def test_only_names_of_machines_reach_a_launcher(name):
    with pytest.raises(md.Error):
        cluster({"name": name}).mesh(x=1).hostfile()
    with pytest.raises(md.Error, match="one machine"):
        cluster({"name": "a", "host": name})


def test_hosts_match_without_their_domains_and_addresses_by_who_shares_them():
    assert misplaced(["a", "b.site", "c"], ["A.site", "b", "d"]) == [2]
    assert misplaced(["localhost"] * 3, ["a", "a", "b"]) == [2]
    assert misplaced(["10.0.0.1", "10.0.0.2", "10.0.0.1"], ["a", "b", "b"]) == [2]


def test_the_command_prints_a_host_file(capsys):
    assert main(["hostfile", "schedules/add.mlir", "-n", "3", "--launcher", "mpich"]) == 0
    assert capsys.readouterr().out == "localhost:3\n"
