"""Tuples, lists and dictionaries of arrays."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from meshdsl.support.sparse import is_sparse


def leaves(tree: Any, name: str = "") -> list[tuple[str, Any]]:
    """Each with its path, as in `weights.0.bias`. `None` has none."""
    if _is_dictionary(tree):
        keys: Iterable[Any] = tree
    elif issubclass(type(tree), tuple | list):
        keys = getattr(tree, "_fields", range(len(tree)))
    else:
        return [] if tree is None else [(name, tree)]
    children = tree.values() if isinstance(tree, dict) else tree
    return [
        leaf for key, child in zip(keys, children, strict=True) for leaf in leaves(child, f"{name}.{key}")
    ]


def _is_dictionary(tree: Any) -> bool:
    """A sparse matrix in the format DOK derives from `dict`."""
    return issubclass(type(tree), dict) and not is_sparse(tree)


def named_leaves(names: Iterable[str], trees: Iterable[Any]) -> list[tuple[str, Any]]:
    return [leaf for name, tree in zip(names, trees, strict=True) for leaf in leaves(tree, name)]


def mapped_over(function: Callable[[Any], Any], tree: Any) -> Any:
    if _is_dictionary(tree):
        entries = {key: mapped_over(function, child) for key, child in tree.items()}
        return defaultdict(tree.default_factory, entries) if isinstance(tree, defaultdict) else entries
    if issubclass(type(tree), tuple | list):
        children = [mapped_over(function, child) for child in tree]
        return type(tree)(*children) if hasattr(tree, "_fields") else type(tree)(children)
    return None if tree is None else function(tree)


def rebuilt(tree: Any, new_leaves: Iterable[Any]) -> Any:
    remaining = iter(new_leaves)
    return mapped_over(lambda _: next(remaining), tree)


def matching(tree: Any, other: Any) -> list[Any] | None:
    """The other's leaves in the order of the tree's, if it has the same ones."""
    theirs, paths = dict(leaves(other)), [path for path, _ in leaves(tree)]
    return [theirs[path] for path in paths] if theirs.keys() == set(paths) else None
