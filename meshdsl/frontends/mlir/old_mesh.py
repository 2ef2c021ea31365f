"""Respell the `mesh` dialect of LLVM 19 to 21 as `shard`, which is its name in LLVM 22."""

import re
from dataclasses import replace

from meshdsl.errors import Error, Location
from meshdsl.frontends.mlir.reading.annotations import PARTIAL
from meshdsl.frontends.mlir.source import Source
from meshdsl.frontends.mlir.syntax import VALUE, WORD_START, after, find, line_of, rewrite

_NEW_NAMES = {"mesh": "grid", "sharding": "sharding", "shard": "shard"}
_PARTIAL = r",?\s*partial\s*=\s*\w+\s*\[(?P<axes>[\d,\s]*)\]"
_ALIAS = r"#[\w$\-]+"


def convert(source: Source) -> Source:
    def renamed(match: re.Match[str]) -> tuple[str, int]:
        if match["name"] not in _NEW_NAMES:
            raise Error(
                f"{match[0]} belongs to a program that is already partitioned. Give the sequential one.",
                Location(source.file, line_of(match)),
            )
        return f"shard.{_NEW_NAMES[match['name']]}", match.end()

    if generic := next(find(r'"mesh\.\w+"\s*\(\s*[%)]', source.text), None):
        raise Error(
            "the mesh dialect can't be read in generic form. Print the file with the mlir-opt that made it.",
            Location(source.file, line_of(generic)),
        )
    text = _with_sharding_ops(source.text)
    text = rewrite(text, rf"{WORD_START}mesh\.sharding\s(?P<body>[^:]*):", _sharding)
    text = rewrite(text, r"!mesh\.sharding\b", lambda match: ("!shard.sharding", match.end()))
    return replace(source, text=rewrite(text, rf"{WORD_START}mesh\.(?P<name>\w++)(?!\s*[=,}}])", renamed))


def _with_sharding_ops(text: str) -> str:
    """In LLVM 19 a sharding is an attribute. Each becomes an op, on the line of the op that has it."""
    aliases: dict[str, str] = {}

    def alias(match: re.Match[str]) -> tuple[str, int]:
        end = after("", match.string, match.end())
        aliases[match["alias"]] = match.string[match.end() : end]
        return "", end

    def shard(match: re.Match[str]) -> tuple[str, int]:
        end = match.end() if match["alias"] else after("", match.string, match.end())
        attribute = aliases.get(match["alias"], match.string[match.end() : end])
        grid, _, axes = " ".join(attribute[1:-1].split()).partition(",")
        name = f"%sharding.{match.start()}"
        sharding = f"{name} = mesh.sharding {grid} split_axes = {axes} : !mesh.sharding"
        return f"{sharding} {match['op']} {name}", end

    text = rewrite(text, rf"(?P<alias>{_ALIAS})\s*=\s*#mesh\.shard(?=<)", alias)
    operation = rf"(?P<op>{VALUE}\s*=\s*mesh\.shard\s+{VALUE}\s+to)"
    return rewrite(text, rf"{operation}\s*(?:(?:#mesh\.shard)?(?=<)|(?P<alias>{_ALIAS}))", shard)


def _sharding(match: re.Match[str]) -> tuple[str, int]:
    partial = re.search(_PARTIAL, match["body"])
    body = re.sub(r"split_axes\s*=\s*\[\s*\]", "split_axes = [[]]", re.sub(_PARTIAL, " ", match["body"]))
    axes = partial["axes"].strip() if partial else ""
    attribute = f"{{{PARTIAL} = array<i64: {axes}>}} " if axes else ""
    return f"mesh.sharding {body}{attribute}:", match.end()
