"""Read the text of a sharding, and check the sizes in it before anything is built from them."""

import math
import re
from collections.abc import Callable, Sequence
from typing import TypeVar

from meshdsl.errors import Error, caller
from meshdsl.support import limits

MOST_DEVICES = 2**20
_MOST_IN_A_TUPLE = 4 * MOST_DEVICES
STRING = r'"(?:[^"\\\n]|\\.)*"'
_SPACE = re.compile(r"(?:\s|/\*[^*]*\*/)*+")

Item = TypeVar("Item")


class Scanner:
    def __init__(self, text: object, what: str, example: str) -> None:
        if not isinstance(text, str):
            raise Error(f"{type(text).__name__} is no {what}. Give text such as {example}.", caller())
        self._text, self._what, self._example = text, what, example
        self._devices = 0
        self._move_to(0)

    def _move_to(self, position: int) -> None:
        space = _SPACE.match(self._text, position)
        self._at = space.end() if space else position

    def error(self, wanted: str) -> Error:
        rest = self._text[self._at : self._at + 20]
        return Error(
            f"this is no {self._what}: it needs {wanted} at {repr(rest) if rest else 'its end'}. "
            f"Write it as in {self._example}.",
            caller(),
        )

    def sees(self, literal: str) -> bool:
        return self._text.startswith(literal, self._at)

    def take(self, literal: str) -> bool:
        if found := self.sees(literal):
            self._move_to(self._at + len(literal))
        return found

    def take_match(self, pattern: str) -> re.Match[str] | None:
        if match := re.compile(pattern).match(self._text, self._at):
            self._move_to(match.end())
        return match

    def expect(self, *literals: str) -> None:
        for literal in literals:
            if not self.take(literal):
                raise self.error(f'"{literal}"')

    def word(self, pattern: str, wanted: str) -> str:
        if not (match := self.take_match(pattern)):
            raise self.error(wanted)
        return match[0]

    def number(self) -> int:
        return int(self.word(r"[0-9]{1,18}(?![0-9])", "a number"))

    def items(self, opening: str, read: Callable[[], Item], closing: str) -> list[Item]:
        """A list with commas, which may be empty or end in a comma."""
        self.expect(opening)
        items: list[Item] = []
        while not self.take(closing):
            if items and not self.take(","):
                raise self.error(f'"," or "{closing}"')
            if not (items and self.sees(closing)):
                items.append(read())
        return items

    def skip_braces(self) -> None:
        self.expect("{")
        depth = 1
        while depth:
            token = self.word(rf'{STRING}|[{{}}]|[^"{{}}]+', '"}"')
            depth += (token == "{") - (token == "}")

    def count_devices(self, sizes: Sequence[int]) -> int:
        """A few characters can stand for many devices, so a whole text has a limit too."""
        self._devices += (count := device_count(sizes))
        if self._devices > _MOST_IN_A_TUPLE:
            raise Error(
                f"these shardings have over {_MOST_IN_A_TUPLE:,} devices. Import them singly.", caller()
            )
        return count

    def end(self) -> None:
        if self._at < len(self._text):
            raise self.error("nothing more")


def device_count(sizes: Sequence[int]) -> int:
    if len(sizes) > limits.DIMENSIONS or not 0 < math.prod(sizes) <= MOST_DEVICES:
        raise Error(
            f"this sharding's devices make no mesh. Give it from 1 to {MOST_DEVICES:,} devices, "
            f"in at most {limits.DIMENSIONS} dimensions.",
            caller(),
        )
    return math.prod(sizes)


def check_devices(devices: Sequence[int], count: int) -> None:
    if sorted(devices) != list(range(count)):
        raise Error(f"this sharding must list each of the devices 0 to {count - 1} once.", caller())
