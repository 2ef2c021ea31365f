"""Classify an exchange as one of the standard collectives, or else as a reshard."""

from collections.abc import Sequence

from meshdsl.collectives.rooted_pieces import RootedPiece, RootedPieces


def classify(reduced: RootedPieces | None, broadcast: RootedPieces | None) -> str:
    if reduced and broadcast:
        return "all_reduce" if reduced.is_all_reduce else "reshard"
    if reduced:
        has_one_root = all(len({piece.root for piece in pieces}) == 1 for pieces in _by_group(reduced))
        return "reduce" if has_one_root else "reduce_scatter"
    if not broadcast:
        return "reshard"
    groups = list(zip(map(len, broadcast.groups), _by_group(broadcast), strict=True))
    # Between two ranks the kinds look alike, so larger groups decide.
    deciding = [(size, pieces) for size, pieces in groups if size > 2] or groups
    kinds = {_kind_of_copy(size, pieces) for size, pieces in deciding}
    return kinds.pop() if len(kinds) == 1 else "reshard"


def _by_group(pieces: RootedPieces) -> list[list[RootedPiece]]:
    groups: list[list[RootedPiece]] = [[] for _ in pieces.groups]
    for piece, group in zip(pieces.items, pieces.group_of_piece.tolist(), strict=True):
        groups[group].append(piece)
    return groups


def _kind_of_copy(ranks: int, pieces: Sequence[RootedPiece]) -> str:
    roots = {piece.root for piece in pieces}
    if ranks == 2 and len(roots) == 1:
        # A collective's root is usually the lowest rank.
        return "scatter" if pieces[0].root < pieces[0].peers[0] else "gather"
    if all(len(piece.peers) == ranks - 1 for piece in pieces):
        return "broadcast" if len(roots) == 1 else "all_gather"
    if any(len(piece.peers) > 1 for piece in pieces):
        return "reshard"
    receivers = {piece.peers[0] for piece in pieces}
    if len(roots) == 1:
        return "scatter"
    if len(receivers) == 1:
        return "gather"
    pairs = {(piece.root, piece.peers) for piece in pieces}
    return "all_to_all" if len(pairs) == len(roots) * len(receivers) - len(roots & receivers) else "reshard"
