"""What a step reads, overwrites and defines. The steps inside control flow answer for themselves."""

from meshdsl.spmd.ir import (
    Allocate,
    ControlOp,
    Finish,
    Local,
    Move,
    ReadScalar,
    Relabel,
    Run,
    Seed,
    Select,
    SpmdOp,
    Stack,
    Together,
)


def reads(step: SpmdOp) -> list[Local]:
    match step:
        case Move() | Relabel() | Seed() | Stack() | ReadScalar():
            return [step.source]
        case Together():
            return [move.source for move in step.moves]
        case Run() | Select():
            return list(step.operands)
        case Finish():
            return list(step.sources)
        case ControlOp():
            return [*step.inits, *(local for region in step.regions for local in region.yields)]
    return []


def overwrites(step: SpmdOp) -> list[Local]:
    if isinstance(step, Run):
        return list(step.operands[-len(step.results) :])
    return (
        reads(step) if isinstance(step, Seed | Together) or (isinstance(step, Move) and step.in_place) else []
    )


def defines(step: SpmdOp) -> list[Local]:
    match step:
        case Allocate() | Move() | Relabel() | Seed() | Stack():
            return [step.result]
        case Together():
            return [move.result for move in step.moves]
        case Run() | Select() | Finish() | ControlOp():
            return list(step.results)
    return []
