"""A local run stays on this machine, and off its network."""

import ipaddress
import os
import shutil
import subprocess
import sys

import pytest

from tests.harness import ROOT, TIME_LIMIT

# Both the ranks that `run` starts and the caller, which `compile` makes a rank, are alive when `ss` looks.
SCRIPT = """import os, subprocess, sys
from tests.runtime.faulty import X, quotients
alone, plan, before = quotients(1), quotients(2), dict(os.environ)
assert (plan.run(X, timeout=100) == 720 // X).all()
with alone.compile() as exe:
    assert (exe(*exe.place(X)).gather() == 720 // X).all()
assert dict(os.environ) == before
subprocess.run(["ss", "--no-header", "--listening", "--tcp", "--udp", "--numeric"], check=True)
"""
NETWORK = """set -e
ip link add card type veth peer name port
ip address add 10.77.0.1/24 dev card
for device in lo card port; do ip link set $device up; done
hostname elsewhere
# As in a container: no privileges, and no more namespaces.
echo 0 > /proc/sys/user/max_user_namespaces
exec setpriv --bounding-set=-all --inh-caps=-all "$@"
"""
IN_NAMESPACE = ["unshare", "--map-root-user", "--net", "--uts", "sh", "-c", NETWORK, "sh"]


def has_namespaces():
    tools = all(map(shutil.which, ("unshare", "setpriv", "ip", "ss")))
    return tools and not subprocess.run([*IN_NAMESPACE, "true"], capture_output=True, timeout=60).returncode


def listeners(**variables):
    """The addresses that anything listens on during local runs, on a network that reaches nothing."""
    done = subprocess.run(
        [*IN_NAMESPACE, sys.executable, "-c", SCRIPT],
        env=os.environ | variables,
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=2 * TIME_LIMIT,
    )
    assert (done.returncode, done.stderr) == (0, "")
    hosts = [line.split()[4].rpartition(":")[0].strip("[]") for line in done.stdout.splitlines()]
    return [ipaddress.ip_address(host.replace("*", "::")) for host in hosts]


@pytest.mark.slow
@pytest.mark.skipif(not has_namespaces(), reason="needs user namespaces and iproute2")
def test_local_runs_listen_on_loopback_and_ignore_a_sites_other_hosts(tmp_path):
    (hosts := tmp_path / "hosts").write_text("10.77.0.2\n")
    files = ["PRTE_MCA_prte_default_hostfile", "HYDRA_HOST_FILE", "PBS_NODEFILE"]
    batch = {"PBS_ENVIRONMENT": "PBS_BATCH", "PBS_JOBID": "7", "OMPI_MCA_btl": "tcp,self"}
    found = listeners(**dict.fromkeys(files, str(hosts)), **batch)
    assert found
    assert all(address.is_loopback for address in found), found
