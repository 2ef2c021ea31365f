"""What the script must do to the payload, in terms of the payload's ops."""

from dataclasses import dataclass

from mlir import ir

from meshdsl.emit.symbols import Function


@dataclass(frozen=True)
class Replace:
    """A call takes the operands of these annotations, and replaces their results."""

    annotations: list[ir.Operation]
    function: Function


@dataclass(frozen=True)
class Range:
    """The ops that give this rank's part of one of a linalg op's loops."""

    loop: int
    begin: ir.Operation
    size: ir.Operation


@dataclass(frozen=True)
class Localise:
    """A kernel is cut down to this rank's piece, and then takes and gives local values."""

    name: str
    kernel: ir.Operation
    ranges: list[Range]
    uses: list[ir.Operation]
    """The annotations on its operands, with those on its outputs last."""
    positions: range
    """Which of its operands `operands` gives anew."""
    operands: Function
    definitions: list[ir.Operation]
    """The annotations on its results."""
    results: Function


Rewrite = Replace | Localise
