"""Find and rewrite MLIR text that the parser doesn't know, without changing its line numbers."""

import re
from collections.abc import Callable, Iterator

STRING = r'"(?:[^"\\\n]++|\\.)*+"'
VALUE = r"%[\w$.\-]+(?:#\d+)?"
WORD_START = r"(?<![\w$.%@#!^\-])"
STRING_OR_COMMENT = rf"{STRING}|//[^\n]*"
_BRACKETS = re.compile(rf"{STRING_OR_COMMENT}|->|[<\[({{}})\]>]")


def find(pattern: str, text: str) -> Iterator[re.Match[str]]:
    """The matches that begin outside strings and comments."""
    return (
        match for match in re.finditer(rf"(?P<found>{pattern})|{STRING_OR_COMMENT}", text) if match["found"]
    )


def has_ops(text: str, *dialects: str) -> bool:
    """Attributes such as `mhlo.sharding = …` don't count, nor do names in locations."""
    name = rf"(?:{'|'.join(dialects)})\.[\w.]++"
    return any(f"{each}." in text for each in dialects) and any(
        find(rf'{WORD_START}{name}(?!\s*[=,}}])|"{name}"\s*\(\s*[%)]', text)
    )


def rewrite(text: str, pattern: str, change: Callable[[re.Match[str]], tuple[str, int]]) -> str:
    """`change` gives what to write in place of a match, and where the text that it replaces ends."""
    parts, copied = [], 0
    for match in find(pattern, text):
        if match.start() >= copied:
            new, end = change(match)
            lost_lines = text.count("\n", match.start(), end) - new.count("\n")
            parts += [text[copied : match.start()], new, "\n" * lost_lines]
            copied = end
    return "".join([*parts, text[copied:]])


def after(pattern: str, text: str, start: int) -> int:
    """The end of what matches here and of the brackets that follow it, or `start` if it doesn't match."""
    if not (match := re.compile(rf"\s*(?:{pattern})").match(text, start)):
        return start
    if text[match.end() : match.end() + 1] not in "<[({":
        return match.end()
    depth = 0
    for token in _BRACKETS.finditer(text, match.end()):
        depth += (token[0] in "<[({") - (token[0] in ">])}")
        if not depth:
            return token.end()
    return len(text)


def line_of(match: re.Match[str]) -> int:
    return match.string.count("\n", 0, match.start()) + 1
