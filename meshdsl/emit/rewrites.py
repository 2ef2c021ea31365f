"""What the script must do to the payload, in terms of the payload's ops."""

from dataclasses import dataclass

from mlir import ir

from meshdsl.emit.symbols import EmittedFunction


@dataclass(frozen=True)
class ReplaceByCall:
    """Replaces these annotations by one call, which takes their operands."""

    annotations: list[ir.Operation]
    function: EmittedFunction


@dataclass(frozen=True)
class LocalRange:
    """The ops that give this rank's range of one of a linalg op's loops."""

    loop: int
    begin: ir.Operation
    size: ir.Operation


@dataclass(frozen=True)
class LocaliseKernel:
    """Restricts a kernel to this rank's iterations, and makes it take and return local values."""

    name: str
    kernel: ir.Operation
    ranges: list[LocalRange]
    uses: list[ir.Operation]
    """The annotations on its operands, with those on its outputs last."""
    positions: range
    """The positions of the operands that the results of `operands` replace."""
    operands: EmittedFunction
    definitions: list[ir.Operation]
    """The annotations on its results."""
    results: EmittedFunction


Rewrite = ReplaceByCall | LocaliseKernel
