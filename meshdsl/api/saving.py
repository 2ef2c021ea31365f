"""Saved plans: a JSON file with the program, the topology, the mesh and a complete schedule."""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from meshdsl.api.mesh import Mesh, Topology
from meshdsl.api.program import Program, spec
from meshdsl.api.saved_weights import saved_weights, saving_weights
from meshdsl.errors import Error, Location, caller, suggest
from meshdsl.frontends.mlir import forms
from meshdsl.frontends.mlir.locations import UNORDERED_SUMS
from meshdsl.frontends.mlir.preverify import rehearsed
from meshdsl.frontends.mlir.source import Source
from meshdsl.schedule.directives import AUTO, Directive
from meshdsl.schedule.python_text import Call, as_call
from meshdsl.support import limits, outputs
from meshdsl.support.files import read_text

FORMAT = "meshdsl plan"
VERSION = 1

_LARGEST_EMBEDDED_PARAMETERS = 2**20
"""In bytes. A program with more weights than this stays in its own file, which the plan refers to."""
_KINDS: dict[str, type] = {
    **dict.fromkeys(("format", "file", "entry"), str),
    **dict.fromkeys(("program_file", "program_sha256", "weights_file", "weights_sha256"), str),
    **dict.fromkeys(("slots", "directives", "arguments", "topology", "program"), list),
    **dict.fromkeys(("with_shardings", "simplified"), bool),
    "version": int,
    "axes": dict,
}
_AUTO = {"auto": True}
_METHODS = (
    "shard",
    "pin",
    "distribute",
    "force",
    "deepen",
    "overlap",
    "tile",
    "threads",
    "exact_floats",
    "fast_floats",
    "lower_with",
)


def save(path: str | os.PathLike[str], program: Program, mesh: Mesh, directives: Sequence[Directive]) -> None:
    document: dict[str, object] = {
        "format": FORMAT,
        "version": VERSION,
        "axes": mesh.axes,
        "slots": np.array(mesh.slots)[mesh.ranks].ravel().tolist(),
        "directives": list(map(_as_entry, directives)),
        "topology": mesh.topology.to_yaml().splitlines(),
        "file": program.source.file,
        "entry": program.name,
        "with_shardings": program.with_shardings,
        "simplified": program.source.simplified,
        "arguments": [[formal.shape, formal.value] for formal in program.formals],
        **_program(program, Path(path).resolve().parent),
    }
    outputs.check(path, outputs.PLAN)
    with saving_weights(Path(path).resolve(), program.source.parameters) as keys:
        outputs.write_text(path, outputs.PLAN, [_as_json(document | keys)])


def _program(program: Program, folder: Path) -> dict[str, object]:
    source, parameters = program.source, program.description().graph.parameters
    weights = sum(each.data.nbytes for each in parameters if each.data is not None)
    if weights > _LARGEST_EMBEDDED_PARAMETERS and _is_its_file(source):
        return {
            "program_file": os.path.relpath(Path(source.file).resolve(), folder),
            "program_sha256": _digest(source.text),
        }
    return {"program": source.text.split("\n")}


def _is_its_file(source: Source) -> bool:
    """A front end's source names the Python that it was made from."""
    try:
        return (
            not source.parameters
            and Path(source.file).is_file()
            and forms.load(source.file, source.entry).text == source.text
        )
    except (Error, OSError):
        return False


def _as_entry(directive: Directive) -> Call:
    method, arguments, keywords = as_call(directive)
    return method, [_AUTO if each is AUTO else each for each in arguments], keywords


def _as_json(document: dict[str, object]) -> str:
    """With a line for each directive and each line of text, so that versions can be compared."""
    entries = []
    for key, value in document.items():
        text = json.dumps(value)
        if isinstance(value, list) and value and key != "slots":
            text = "[\n" + ",\n".join(f"    {json.dumps(item)}" for item in value) + "\n  ]"
        entries.append(f'  "{key}": {text}')
    return "{\n" + ",\n".join(entries) + "\n}\n"


def load(path: str | os.PathLike[str]) -> tuple[Program, Mesh, list[Directive]]:
    where = Location(str(path))
    try:
        document = json.loads(read_text(path, limits.PROGRAM_BYTES), object_pairs_hook=_without_repeats)
        if document["format"] != FORMAT:
            raise ValueError(f'its format is not "{FORMAT}"')
        if isinstance(document["version"], int) and document["version"] != VERSION:
            raise Error(
                f"this plan has version {document['version']!r}, and this meshdsl reads {VERSION}. "
                "Upgrade meshdsl.",
                where,
            )
        _check_keys(document, where)
        topology = Topology.parse("\n".join(document["topology"]), f"{path}, topology")
        mesh = Mesh(topology, document["axes"], document["slots"])
        directives = [replace(_directive(mesh, *call), location=where) for call in document["directives"]]
        return _load_program(document, where), mesh, directives
    except Error as error:
        # A mesh blames its caller, which here stands for the file.
        raise Error(error.message, where) if error.location == caller() else error from None
    except json.JSONDecodeError as error:
        raise Error(
            f"this is no saved plan: {error.msg}. Give a file from plan.save.",
            Location(str(path), error.lineno),
        ) from None
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError, RecursionError, OSError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise Error(f"this is no saved plan: {cause}. Give a file from plan.save.", where) from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if repeated := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
        raise ValueError(f'it has "{repeated[0]}" twice')
    return dict(pairs)


def _check_keys(document: dict[str, Any], where: Location) -> None:
    for key, value in document.items():
        if key not in _KINDS:
            raise Error(f'a saved plan has no key "{key}". {suggest(key, _KINDS)}', where)
        if type(value) is not _KINDS[key]:
            raise ValueError(f'its "{key}" is no {_KINDS[key].__name__}')


def _directive(mesh: Mesh, method: str, arguments: list[Any], keywords: dict[str, Any]) -> Directive:
    if method not in _METHODS:
        raise ValueError(f"{method!r} is no directive")
    # JSON's keys are strings, and these are dimensions.
    keywords = {
        name: {int(key): each for key, each in value.items()} if isinstance(value, dict) else value
        for name, value in keywords.items()
    }
    directive: Directive = getattr(mesh, method)(
        *(AUTO if each == _AUTO else each for each in arguments), **keywords
    )
    return directive


def _load_program(document: dict[str, Any], where: Location) -> Program:
    plan_file = Path(where.file).resolve()
    if "program" in document:
        source = rehearsed(Source("\n".join(document["program"]), document["file"], document["entry"]))
    else:
        if not (path := plan_file.parent / document["program_file"]).is_file():
            raise Error(f"its program, {path}, is missing. Keep the two together.", where)
        source = forms.load(path, document["entry"])
        # Earlier versions took the digest of a file with its Windows line ends.
        if document["program_sha256"] not in map(_digest, (source.text, source.text.replace("\n", "\r\n"))):
            raise Error(
                f"{source.file} has changed since this plan was saved. Restore it, or plan anew.", where
            )
    parameters = saved_weights(plan_file, document)
    source = replace(source, parameters=parameters, simplified=document.get("simplified", False))
    program = Program(source, with_shardings=document["with_shardings"])
    given = zip(program.formals, document["arguments"], strict=True)
    return program.specialize(
        *(
            spec(shape, formal.dtype) if value is None else replace(formal, value=value).fixed
            for formal, (shape, value) in given
        )
    )


def _digest(text: str) -> str:
    """The front ends' mark says nothing about the file, and older plans' digests lack it."""
    return hashlib.sha256(text.replace(f", {UNORDERED_SUMS}", "", 1).encode()).hexdigest()
