"""What a step reads, overwrites and defines. The steps inside control flow answer for themselves."""

from meshdsl.spmd.ir import (
    AllocateStep,
    CombinedExchangeStep,
    ControlStep,
    ExchangeStep,
    IdentityInitStep,
    KernelStep,
    ReadScalarStep,
    RelabelStep,
    SelectionMergeStep,
    SpmdStep,
    SpmdValue,
    StackStep,
    WaitStep,
)


def reads(step: SpmdStep) -> list[SpmdValue]:
    match step:
        case ExchangeStep() | RelabelStep() | IdentityInitStep() | StackStep() | ReadScalarStep():
            return [step.source]
        case CombinedExchangeStep():
            return [move.source for move in step.moves]
        case KernelStep() | SelectionMergeStep():
            return list(step.operands)
        case WaitStep():
            return list(step.sources)
        case ControlStep():
            return [*step.inits, *(local for region in step.regions for local in region.yields)]
    return []


def overwrites(step: SpmdStep) -> list[SpmdValue]:
    if isinstance(step, KernelStep):
        return list(step.operands[-len(step.results) :])
    return (
        reads(step)
        if isinstance(step, IdentityInitStep | CombinedExchangeStep)
        or (isinstance(step, ExchangeStep) and step.in_place)
        else []
    )


def defines(step: SpmdStep) -> list[SpmdValue]:
    match step:
        case AllocateStep() | ExchangeStep() | RelabelStep() | IdentityInitStep() | StackStep():
            return [step.result]
        case CombinedExchangeStep():
            return [move.result for move in step.moves]
        case KernelStep() | SelectionMergeStep() | WaitStep() | ControlStep():
            return list(step.results)
    return []
