"""How closely the cost model predicts SimGrid, and how often it picks the candidate that SimGrid likes best.

Needs g++ and SimGrid (Debian's libsimgrid-dev). Run it as `python benchmarks/cost_model/accuracy.py`.
"""

import argparse
import random
import tempfile
from typing import NamedTuple

import numpy as np
from families import networks
from judges import SimGrid

from meshdsl.collectives.selection import choose
from meshdsl.collectives.standard import KINDS, collective_spec

CASES_A_NETWORK = 6
COLUMNS = [
    *("Family", "Cases", "Candidates", "Chosen: median error", "worst"),
    *("All: median error", "95th percentile", "worst", "Choice within 5% of best", "Worst choice"),
]


class Case(NamedTuple):
    family: str
    title: str
    algorithms: list[str]
    """The chosen one first."""
    predicted: np.ndarray
    judged: np.ndarray

    @property
    def errors(self):
        return abs(self.predicted / self.judged - 1)

    @property
    def regret(self):
        return self.judged[0] / self.judged.min() - 1


def measure(simgrid, seed, sizes):
    choice = random.Random(seed)
    for family, network in networks(seed, sizes):
        simgrid.use(network)
        # A third of the cases are all-reduces. Sizes are spread evenly over the powers of two.
        for kind in ["all_reduce"] * 2 + choice.sample(KINDS[1:], CASES_A_NETWORK - 2):
            nbytes = 2 ** choice.randint(3, 28)
            best = choose(network, collective_spec(kind, [range(network.size)], nbytes))
            exchanges = [best, *best.alternatives]
            yield Case(
                family,
                f"{kind} of {nbytes} B on {network.size} ranks",
                [each.algorithm for each in exchanges],
                np.array([each.seconds for each in exchanges]),
                np.array(simgrid.time_rounds(each.rounds for each in exchanges)),
            )


def summarise(name, cases):
    chosen = np.array([case.errors[0] for case in cases])
    every = np.concatenate([case.errors for case in cases])
    regrets = np.array([case.regret for case in cases])
    figures = [np.median(chosen), chosen.max(), np.median(every), np.quantile(every, 0.95), every.max()]
    figures += [np.mean(regrets <= 0.05), regrets.max()]
    print(f"| {name} | {len(cases)} | {len(every)} | " + " | ".join(f"{each:.1%}" for each in figures) + " |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--ranks", type=int, nargs="+", default=[3, 6, 8, 12, 16, 27, 32, 64])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        simgrid = SimGrid(folder)
        cases = [case for seed in arguments.seeds for case in measure(simgrid, seed, arguments.ranks)]
    print(f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|")
    for family in dict.fromkeys(case.family for case in cases):
        summarise(family, [case for case in cases if case.family == family])
    summarise("all", cases)
    print("\nThe largest errors, as predicted over judged time:")
    for case in sorted(cases, key=lambda case: -case.errors.max())[:10]:
        at = case.errors.argmax()
        print(
            f"{case.predicted[at] / case.judged[at]:.2f} {case.algorithms[at]}, {case.title}, {case.family}"
        )


if __name__ == "__main__":
    main()
