"""meshdsl's all-reduce beside the best of SMPI's own algorithms, both timed by SimGrid.

Needs g++ and SimGrid (Debian's libsimgrid-dev). Run it as `python benchmarks/cost_model/against_smpi.py`.
"""

import argparse
import tempfile
from collections import defaultdict

import numpy as np
from families import networks
from judges import SimGrid

from meshdsl.collectives.selection import choose
from meshdsl.collectives.standard import collective_spec

# All that SMPI 3.32 has, except "automatic", which runs each of the others in turn.
SMPI_ALGORITHMS = [
    *("default", "lr", "rab", "rab1", "rab2", "rab_rdb", "rdb", "redbcast", "impi", "mpich"),
    *("ompi", "ompi_ring_segmented", "mvapich2", "mvapich2_rs", "mvapich2_two_level"),
    *("smp_binomial", "smp_binomial_pipeline", "smp_rdb", "smp_rsag", "smp_rsag_lr", "smp_rsag_rab"),
]


def compare(simgrid, network, nbytes):
    ours = choose(network, collective_spec("all_reduce", [range(network.size)], nbytes))
    (seconds,) = simgrid.time_rounds([ours.rounds])
    theirs = {name: simgrid.time_own_all_reduce(name, nbytes) for name in SMPI_ALGORITHMS}
    finished = {name: time for name, time in theirs.items() if time}
    best = min(finished, key=finished.get)
    ratio = seconds / finished[best]
    print(
        f"{network.size} ranks, {nbytes >> 20} MiB: {ours.algorithm} takes {ratio:.3f}× {best},",
        f"the best of {len(finished)}, and {seconds / ours.lower_bound:.2f}× the lower bound",
        flush=True,
    )
    return ratio


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--ranks", type=int, nargs="+", default=[3, 8, 12, 32, 64])
    parser.add_argument("--mebibytes", type=int, nargs="+", default=[1, 8])
    arguments = parser.parse_args()
    ratios = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        simgrid = SimGrid(folder)
        for family, network in networks(arguments.seed, arguments.ranks):
            simgrid.use(network)
            for mebibytes in arguments.mebibytes:
                print(family, end=", ")
                ratios[family].append(compare(simgrid, network, mebibytes << 20))
    ratios["all"] = [ratio for each in ratios.values() for ratio in each]
    print("| Family | Cases | Our time over SMPI's best: least | median | most |\n" + "|---" * 5 + "|")
    for family, each in ratios.items():
        print(f"| {family} | {len(each)} | {min(each):.2f} | {np.median(each):.2f} | {max(each):.2f} |")


if __name__ == "__main__":
    main()
