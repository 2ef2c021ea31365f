"""A real Slurm of two nodes, in namespaces that reach nothing else. It needs root.

All of it lives in one PID namespace, so the end of that namespace's first process ends everything.
"""

import os
import select
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.harness import ROOT, TIME_LIMIT

PROGRAMS = ("slurmctld", "slurmd", "munged", "srun", "ip", "unshare", "nsenter")
PATH = f"{os.environ['PATH']}:/usr/sbin"

CONFIGURATION = """ClusterName=test
SlurmctldHost=node0
SlurmUser=root
AuthInfo=socket={folder}/munge
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
TmpFS={folder}/tmp
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
SlurmdParameters=config_overrides
MessageTimeout=60
KillWait=2
MailProg=/bin/true
NodeName=node[0-1] CPUs=16
PartitionName=all Nodes=ALL Default=YES
"""

# Each node has its own network card, name, shared memory and temporary folders. The caller is node0.
BOOT = """set -e
echo '127.0.0.1 localhost\n10.77.0.1 node0\n10.77.0.2 node1' > hosts
mount --bind hosts /etc/hosts
mkdir state
head -c 128 /dev/urandom > key
chmod 600 key
munged --force --foreground --key-file=$PWD/key --socket=$PWD/munge --pid-file=$PWD/munge.pid \\
    --seed-file=$PWD/seed &
until [ -S munge ]; do sleep 0.05; done
NODE='hostname node$0
mount -t tmpfs none /dev/shm
mount -t tmpfs none $TMPDIR
ip address add 10.77.0.$(($0 + 1))/24 dev card
ip link set lo up
ip link set card up'
unshare --net --uts --mount sh -ec "ip link add card type veth peer name card netns 1
$NODE
touch wired
exec slurmd -D" 1 &
until [ -e wired ]; do sleep 0.05; done
sh -ec "$NODE" 0
slurmctld -D &
slurmd -D &
until [ "$(sinfo --noheader --states=idle --format=%D)" = 2 ]; do sleep 0.2; done
echo ready
read _
"""


class Slurm:
    def __init__(self, folder, environment, first_process):
        self.folder, self.environment, self._first_process = folder, environment, first_process

    def run(self, line, typed="", **variables):
        """A shell's command line on node0. Its errors are in its output."""
        inside = ["nsenter", f"--target={self._first_process}", "--pid", "--net", "--uts", "--mount"]
        return subprocess.run(
            [*inside, f"--wd={ROOT}", "timeout", "--kill-after=5", str(TIME_LIMIT), "sh", "-c", line],
            env=self.environment | variables,
            input=typed,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=TIME_LIMIT + 10,
        )


@contextmanager
def two_nodes():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "slurm.conf").write_text(CONFIGURATION.format(folder=folder))
        (folder / "tmp").mkdir()
        environment = {key: value for key, value in os.environ.items() if not key.startswith("SLURM")}
        environment |= {"PATH": PATH, "SLURM_CONF": f"{folder}/slurm.conf", "TMPDIR": f"{folder}/tmp"}
        environment["HOME"] = str(folder)
        spaces = ["unshare", "--pid", "--kill-child", "--mount-proc", "--net", "--uts"]
        with (
            (folder / "log").open("w") as log,
            subprocess.Popen(
                [*spaces, "timeout", str(10 * TIME_LIMIT), "sh", "-c", BOOT],
                env=environment,
                cwd=folder,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
            ) as boot,
        ):
            is_up = (
                select.select([boot.stdout], [], [], TIME_LIMIT)[0] and boot.stdout.readline() == b"ready\n"
            )
            if not is_up:
                boot.kill()
            assert is_up, (folder / "log").read_text()
            first_process = Path(f"/proc/{boot.pid}/task/{boot.pid}/children").read_text().strip()
            yield Slurm(folder, environment, first_process)
