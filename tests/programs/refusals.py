"""Random directives may be refused. They are counted, so that a planner which refuses them all can't pass."""

from collections import Counter

import meshdsl as md

LEAST_SHARE_MET = 0.25
FEWEST_TO_JUDGE = 8


class Refusals:
    def __init__(self):
        self.asked, self.refused = Counter(), Counter()

    def plan(self, program, mesh, sure, doubtful):
        """With each of the doubtful directives that doesn't clash with the program or an earlier one."""
        self.asked.update(map(kind, doubtful))
        if doubtful and (plan := planned(program, mesh, *sure, *doubtful)):
            return plan
        met, plan = list(sure), None
        for directive in doubtful:
            if extended := planned(program, mesh, *met, directive):
                met, plan = [*met, directive], extended
            else:
                self.refused[kind(directive)] += 1
        return plan or md.plan(program, mesh, *sure)

    def check(self):
        shares = {name: f"{self.refused[name]} of {count}" for name, count in self.asked.items()}
        print("Refused:", shares)
        for name, count in self.asked.items():
            assert count < FEWEST_TO_JUDGE or self.refused[name] <= (1 - LEAST_SHARE_MET) * count, shares


def kind(directive):
    return type(directive).__name__ + " at a kernel" * bool(getattr(directive, "at", None))


def planned(program, mesh, *directives):
    try:
        return md.plan(program, mesh, *directives)
    except md.Error as error:
        print(error)
        return None
