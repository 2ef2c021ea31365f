"""Turn what is left of Shardy's `sdy` dialect into `meshdsl.shardy` attributes."""

import re
from dataclasses import replace

from meshdsl.errors import Error, Location
from meshdsl.frontends.mlir.source import Source
from meshdsl.frontends.mlir.syntax import STRING, VALUE, WORD_START, after, line_of, rewrite
from meshdsl.sharding.notations.shardy import SYMBOL, quoted

_CONSTRAINT = r"sdy\.(?:sharding_constraint|reshard)"
_SHARDING = r"#sdy\.sharding(?:_per_value)?"


def convert(source: Source) -> Source:
    meshes: dict[str, str] = {}

    def declaration(match: re.Match[str]) -> tuple[str, int]:
        text = match.string
        end = after("", text, match.end())
        meshes[match["name"].strip('@"')] = text[match.end() : end]
        return "", after(r"loc(?=\()", text, after(r"(?=\{)", text, end))

    def generic_declaration(match: re.Match[str]) -> tuple[str, int]:
        text = match.string
        end = after(r"(?=\{)", text, after("", text, match.end()))
        mesh = re.compile(r"#sdy\.mesh").search(text, match.end(), end)
        name = re.compile(rf"sym_name\s*=\s*({STRING})").search(text, match.end(), end)
        if not (mesh and name):
            raise Error(
                "this sdy.mesh lacks a name or axes. Give it both.", Location(source.file, line_of(match))
            )
        meshes[name[1].strip('"')] = text[mesh.end() : after("", text, mesh.end())]
        return "", after(r"loc(?=\()", text, after(r":\s*\(\)\s*->\s*", text, end))

    def attribute(match: re.Match[str], start: int) -> tuple[str, int]:
        def inlined(symbol: re.Match[str]) -> tuple[str, int]:
            if (name := symbol[0].strip('@"')) not in meshes:
                raise Error(
                    f"there is no sdy.mesh @{name}. Declare it.", Location(source.file, line_of(match))
                )
            return f"mesh{meshes[name]}", symbol.end()

        end = after(f"{_SHARDING}|", match.string, start)
        sharding = rewrite(match.string[start:end].strip(), SYMBOL, inlined)
        return f"meshdsl.shardy = {quoted(sharding)}", end

    def constraint(match: re.Match[str]) -> tuple[str, int]:
        text = match.string
        sharding, end = attribute(match, match.end())
        start = after(r":(?=\s*tensor)", text, after(r"(?=\{)", text, end))
        end = after("tensor", text, start)
        tensor = " ".join(text[start:end].split())
        return f"tensor.cast {match['value']} {{{sharding}}} : {tensor} to {tensor}", end

    def generic_constraint(match: re.Match[str]) -> tuple[str, int]:
        sharding, end = attribute(match, match.end())
        closed = after(r"\}\s*>?", match.string, end)
        return f'"tensor.cast"({match["value"]}) {{{sharding}}}', after(r"(?=\{)", match.string, closed)

    text = rewrite(source.text, rf"{WORD_START}sdy\.mesh\s+(?P<name>{SYMBOL})\s*=\s*", declaration)
    text = rewrite(text, r'"sdy\.mesh"\s*\(\)\s*', generic_declaration)
    text = rewrite(text, rf"{WORD_START}{_CONSTRAINT}\s+(?P<value>{VALUE})", constraint)
    text = rewrite(
        text, rf'"{_CONSTRAINT}"\s*\((?P<value>{VALUE})\)\s*<?\{{\s*sharding\s*=\s*', generic_constraint
    )
    text = rewrite(
        text, rf"{WORD_START}sdy\.sharding\s*=\s*(?={_SHARDING})", lambda match: attribute(match, match.end())
    )
    return replace(source, text=text)
