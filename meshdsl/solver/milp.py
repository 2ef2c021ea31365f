"""Solve an integer program with HiGHS. This runs in a child process, since HiGHS can't be interrupted."""

from collections.abc import Mapping, Sequence

import highspy
import numpy as np

from meshdsl.support.element_types import Floats, Integers


def minimise(
    costs: Floats,
    limits: Floats,
    integers: int,
    rows: Sequence[tuple[Integers, Floats, float]],
    settings: Mapping[str, float],
) -> tuple[Floats, float]:
    """The columns' values, and how far their cost may be above the least.

    Each column lies between 0 and its limit, and the first `integers` are whole. A row has some columns,
    their weights, and what they must add up to.
    """
    model = highspy.Highs()
    for option, value in {"output_flag": False, "threads": 1, **settings}.items():
        model.setOptionValue(option, value)
    model.addVars(len(costs), np.zeros(len(costs)), limits)
    model.changeColsCost(len(costs), np.arange(len(costs)), costs)
    model.changeColsIntegrality(integers, np.arange(integers), np.ones(integers, np.uint8))
    columns, weights, totals = zip(*rows, strict=True)
    starts = np.cumsum([0, *map(len, columns)])
    model.addRows(
        len(totals), totals, totals, starts[-1], starts[:-1], np.concatenate(columns), np.concatenate(weights)
    )
    model.run()
    outcome = model.getInfo()
    return np.array(model.getSolution().col_value), outcome.objective_function_value - outcome.mip_dual_bound
