"""Each of the verifier's findings, from a sound program with one fault put in."""

from dataclasses import replace
from functools import cache

import pytest

from meshdsl.spmd.communication_steps import ExchangeStep, WaitStep
from meshdsl.spmd.ir import Allocation
from meshdsl.spmd.steps import ControlStep, KernelStep
from meshdsl.spmd.verifier import verify
from meshdsl.support.passes import InvalidIR
from tests.spmd import programs


@cache
def stencil(overlap=False):
    return programs.stencil(overlap=overlap)._data.spmd


def with_each(spmd, kind, change):
    """`change` gives the steps that replace one of that kind."""
    return spmd.rewritten(
        lambda region: [
            new for old in region.steps for new in (change(old) if isinstance(old, kind) else [old])
        ]
    )


def with_stale_halo(step):
    halos = {halo.result: halo.source for halo, _ in stencil().find(ExchangeStep)}
    return [step.with_values(tuple(halos.get(each, each) for each in step.operands), step.results)]


def with_wider_reach(step):
    pieces = step.split.pieces
    return [replace(step, split=replace(step.split, computed=type(pieces)(pieces.low, pieces.high + 5)))]


def with_results(step, **changes):
    return [step.with_values(step.operands, tuple(replace(each, **changes) for each in step.results))]


def without_room(step):
    return with_results(step, storage=Allocation(step.result.sharding.owned))


@pytest.mark.parametrize(
    ("kind", "change", "finding"),
    [
        (ExchangeStep, lambda step: [], "where it is not defined"),
        (KernelStep, lambda step: [step, step], "defined twice"),
        (KernelStep, with_stale_halo, "not valid"),
        (KernelStep, with_wider_reach, "reaches outside the storage"),
        (ExchangeStep, without_room, "valid elements outside its storage"),
        (ControlStep, lambda step: with_results(step, sharding=None), "other shardings"),
    ],
)
def test_a_fault_is_found(kind, change, finding):
    verify(stencil())
    with pytest.raises(InvalidIR, match=finding):
        verify(with_each(stencil(), kind, change))


def test_a_value_of_a_loop_is_not_visible_after_it():
    ((loop, _),) = stencil().find(ControlStep)
    with pytest.raises(InvalidIR, match="where it is not defined"):
        verify(replace(stencil(), results=loop.regions[0].yields))


def test_an_exchange_is_awaited_once():
    with pytest.raises(InvalidIR, match="not in flight"):
        verify(with_each(stencil(overlap=True), WaitStep, lambda step: [step, step]))


def test_partial_sums_are_not_returned():
    spmd = programs.perceptron()._data.spmd
    partial = [step.source for step, _ in spmd.find(ExchangeStep) if step.source.partial]
    with pytest.raises(InvalidIR, match="as partial sums"):
        verify(replace(spmd, results=partial))
