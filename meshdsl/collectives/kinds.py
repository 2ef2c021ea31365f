"""The name by which users know what a demand asks for."""

from collections.abc import Sequence

from meshdsl.collectives.rooted_segments import Lot, Lots, Task


def recognise(task: Task) -> str:
    if task.reduced and task.spread:
        return "all_reduce" if task.reduced.is_all_reduce else "reshard"
    if task.reduced:
        rooted = all(len({lot.origin for lot in lots}) == 1 for lots in _by_group(task.reduced))
        return "reduce" if rooted else "reduce_scatter"
    if not task.spread:
        return "reshard"
    groups = list(zip(map(len, task.spread.groups), _by_group(task.spread), strict=True))
    # Between two ranks the kinds look alike, so larger groups have the say.
    telling = [(size, lots) for size, lots in groups if size > 2] or groups
    kinds = {_kind_of_copy(size, lots) for size, lots in telling}
    return kinds.pop() if len(kinds) == 1 else "reshard"


def _by_group(lots: Lots) -> list[list[Lot]]:
    groups: list[list[Lot]] = [[] for _ in lots.groups]
    for lot, group in zip(lots.items, lots.group_of_lot.tolist(), strict=True):
        groups[group].append(lot)
    return groups


def _kind_of_copy(ranks: int, lots: Sequence[Lot]) -> str:
    origins = {lot.origin for lot in lots}
    if ranks == 2 and len(origins) == 1:
        # The root is usually the lowest rank.
        return "scatter" if lots[0].origin < lots[0].others[0] else "gather"
    if all(len(lot.others) == ranks - 1 for lot in lots):
        return "broadcast" if len(origins) == 1 else "all_gather"
    if any(len(lot.others) > 1 for lot in lots):
        return "reshard"
    wanters = {lot.others[0] for lot in lots}
    if len(origins) == 1:
        return "scatter"
    if len(wanters) == 1:
        return "gather"
    pairs = {(lot.origin, lot.others) for lot in lots}
    return "all_to_all" if len(pairs) == len(origins) * len(wanters) - len(origins & wanters) else "reshard"
