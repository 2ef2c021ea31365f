"""A list after a loop that has appended to it as often as data decided."""

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from meshdsl.frontends.numpy import trees
from meshdsl.frontends.numpy.arrays import Traced, lift, wrap_value
from meshdsl.frontends.numpy.dispatch import Function, TracedBase, origins_of, record
from meshdsl.frontends.numpy.library.masks import Selection
from meshdsl.frontends.numpy.python.variables import is_numeric
from meshdsl.frontends.numpy.recording import DATA, Origins, current, refuse


class GrownList(TracedBase):
    """It can be returned, measured, appended to, indexed by an integer, and given to NumPy."""

    def __init__(
        self, path: str, earlier: Sequence[Any], item: Any, stacks: Sequence[Traced], mask: Any
    ) -> None:
        """There is a stack for each leaf of the item. The mask says which of their rows have been filled."""
        self._path, self._stacks, self._mask, self._block = path, stacks, mask, current().blocks[-1]
        self.template = trees.mapped_over(lambda _: 0, item)
        self.kinds = [lift(leaf).kind for _, leaf in trees.leaves(item)]
        self._before: list[list[Any]] = list(map(self._leaves, earlier))
        self._after: list[list[Any]] = []

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return list

    def _leaves(self, item: Any) -> list[Any]:
        leaves = [leaf for _, leaf in trees.leaves(item)]
        is_alike = repr(trees.mapped_over(lambda _: 0, item)) == repr(self.template) and all(
            is_numeric(leaf) and (lift(leaf).shape, lift(leaf).dtype) == (stack.shape[1:], stack.dtype)
            for leaf, stack in zip(leaves, self._stacks, strict=True)
        )
        if not is_alike:
            refuse(f'the length of "{self._path}" is data. Give all its items the same shapes and types.')
        return leaves

    def origins(self) -> Origins:
        return origins_of([self._stacks, self._before, self._after]) | {DATA}

    def parts(self) -> list[Selection]:
        """One for each leaf of an item. The arrays are read only now, since a list holds no copies."""
        return record("np.array", self._parts)  # type: ignore[no-any-return]

    def _parts(self) -> list[Selection]:
        mask, columns = self._mask, [each.copy() for each in self._stacks]
        if self._before or self._after:
            mask = np.pad(mask, (len(self._before), len(self._after)), constant_values=True)
            for at, column in enumerate(columns):
                before, after = ([lift(x[at])[None] for x in side] for side in (self._before, self._after))
                columns[at] = np.concatenate([*before, column, *after])
        return [Selection(each, mask, 0) for each in columns]

    def as_selection(self) -> Any:
        if isinstance(self.template, dict) or any(isinstance(x, tuple | list) for x in self.template or ()):
            self._refuse()
        return np.stack(self.parts(), 1) if isinstance(self.template, tuple | list) else self.parts()[0]

    def length(self) -> Any:
        return self.parts()[0].length()

    def append(self, item: Any) -> None:
        if current().blocks[-1] is not self._block:
            self._refuse()
        self._after.append(self._leaves(item))

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice | tuple | np.ndarray):
            self._refuse()

        def item() -> Any:
            rows = [each[key] for each in self.parts()]
            leaves = (
                x if kind == "array" else wrap_value(x.value(), kind)
                for x, kind in zip(rows, self.kinds, strict=True)
            )
            return trees.rebuilt(self.template, leaves)

        return record("indexing", item)

    def __array_function__(self, function: Function, types: Any, args: Any, kwargs: Any) -> Any:
        if not args or args[0] is not self:
            self._refuse()
        if function is np.stack and len(args) == 1 and not kwargs:
            return self.as_selection()
        if function in (np.concatenate, np.stack, np.hstack, np.vstack, np.column_stack):
            self._refuse()
        return function(self.as_selection(), *args[1:], **kwargs)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        operands = (each.as_selection() if type(each) is GrownList else each for each in inputs)
        return getattr(ufunc, method)(*operands, **kwargs)

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        refuse(
            f'the length of the list "{self._path}" is data, so this use of it can\'t be traced. Return it, '
            "or use len(), one item, or np.array() of it."
        )

    def __getattr__(self, name: str) -> NoReturn:
        if hasattr(list, name):
            self._refuse()
        raise AttributeError(f"'list' object has no attribute {name!r}")

    as_array = __array__ = __len__ = __bool__ = __iter__ = __reversed__ = __contains__ = __eq__ = _refuse
    __setitem__ = __delitem__ = __add__ = __radd__ = __mul__ = __rmul__ = __repr__ = __format__ = _refuse
    __hash__ = object.__hash__


class LostItems(TracedBase):
    """It is left in the list that a `GrownList` has replaced, in case something still holds that."""

    def __init__(self, path: str) -> None:
        self._path = path

    def origins(self) -> Origins:
        return frozenset([DATA])

    def as_array(self, *_: Any, **__: Any) -> NoReturn:
        refuse(
            f'the length of the list "{self._path}" is data, so it can have only one name. Make it in the '
            "function that has the loop, and return it from there."
        )

    __array__ = __bool__ = __repr__ = __format__ = as_array
