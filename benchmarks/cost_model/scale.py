"""What it costs to choose an all-reduce on a large cluster. Each line is a fresh process, with cold caches.

Run it as `python benchmarks/cost_model/scale.py`.
"""

import math
import multiprocessing
import resource
import time

from families import NODE

from meshdsl.collectives.selection import choose
from meshdsl.collectives.standard import collective_spec
from meshdsl.topology.cluster import Cluster
from meshdsl.topology.placement import place

FIGURES = {"node": NODE, "bandwidth": "100 Gb/s", "latency": "1 us"}


def fat_tree(ranks):
    return Cluster.fat_tree(ranks, down=[32, 8], up=[8, 4], **FIGURES)


def torus(ranks):
    return Cluster.torus([ranks // 256, 16, 16], **FIGURES)


def measure(family, ranks, nbytes):
    times = [time.process_time()]
    cluster = family(ranks)
    network = cluster.select(range(ranks))
    times.append(time.process_time())
    place(cluster, (math.isqrt(ranks),) * 2)
    times.append(time.process_time())
    exchange = choose(network, collective_spec("all_reduce", [range(ranks)], nbytes))
    times.append(time.process_time())
    seconds = " | ".join(f"{times[at + 1] - times[at]:.2f} s" for at in range(3))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(
        f"| {family.__name__} | {ranks:,} | {nbytes:,} | {seconds} | {peak:.2f} GB | {exchange.algorithm} |"
    )


def main():
    print("| Network | Ranks | Bytes | Load and route | Place | Choose | Peak memory | Choice |")
    print("|---" * 8 + "|", flush=True)
    for ranks in (1024, 4096):
        for family in (fat_tree, torus):
            for nbytes in (8, 2**28):
                process = multiprocessing.Process(target=measure, args=(family, ranks, nbytes))
                process.start()
                process.join()


if __name__ == "__main__":
    main()
