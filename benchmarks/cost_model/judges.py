"""SimGrid as a judge: of meshdsl's rounds, and of SMPI's own all-reduce algorithms."""

import subprocess
from pathlib import Path

from meshdsl.topology.simgrid import host_names, to_simgrid

HERE = Path(__file__).resolve().parent

# A plain model of latency and shared bandwidth, without SimGrid's corrections for TCP.
MODEL = [
    "--cfg=network/model:CM02",
    "--cfg=network/TCP-gamma:0",
    "--cfg=network/crosstraffic:0",
    "--cfg=surf/precision:1e-12",
]


class SimGrid:
    def __init__(self, folder):
        self.folder = Path(folder)
        self._run(["g++", "-O2", "-std=c++17", HERE / "replay.cpp", "-lsimgrid", "-o", "replay"], check=True)
        self._run(["smpicc", "-O2", HERE / "all_reduce.c", "-o", "all_reduce"], check=True)

    def use(self, network):
        self.network, self.hosts = network, host_names(network)
        (self.folder / "platform.xml").write_text(to_simgrid(network))

    def time_rounds(self, schedules):
        """The seconds that each sequence of rounds takes. A pair's segments go back to back, as one flow."""
        lines = [f"{len(self.hosts)} {' '.join(self.hosts)}"]
        for rounds in schedules:
            transfers = [
                f"{index} {source} {target} {nbytes}"
                for index, each in enumerate(rounds)
                for source, target, nbytes in zip(*each.load()[:3], strict=True)
            ]
            lines += [str(len(transfers)), *transfers]
        done = self._run(["./replay", "platform.xml", *MODEL], input="\n".join(lines), check=True)
        return [float(seconds) for seconds in done.stdout.split()]

    def time_own_all_reduce(self, algorithm, nbytes):
        """The seconds that SMPI's algorithm takes, or None if it refuses this case. Arithmetic is free.

        A node's ranks share one host, so that SMPI's two-level algorithms can tell that they are neighbours.
        """
        network = self.network
        hosts = (self.hosts[network.nodes.index(node)] for node in network.nodes)
        (self.folder / "hosts").write_text("".join(f"{host}\n" for host in hosts))
        settings = {
            "smpi/allreduce": algorithm,
            "smpi/simulate-computation": "no",
            "network/loopback-bw": network.local_bandwidth[0],
            "network/loopback-lat": network.local_latency[0],
        }
        command = [
            "smpirun",
            "-np",
            str(network.size),
            "-platform",
            "platform.xml",
            "-hostfile",
            "hosts",
            *MODEL,
        ]
        command += [f"--cfg={name}:{value}" for name, value in settings.items()]
        done = self._run([*command, "./all_reduce", str(nbytes)])
        return None if done.returncode else max(map(float, done.stdout.split()))

    def _run(self, command, **options):
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True, **options)
