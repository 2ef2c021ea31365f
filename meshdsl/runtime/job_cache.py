"""Jobs in the cache on disk, so that a new process needs neither the planner nor MLIR to run one.

An entry is JSON. It names each parameter by its position among the caller's constants.
"""

import json
from collections.abc import Sequence
from dataclasses import astuple, replace
from functools import cache
from typing import Any

import numpy as np

from meshdsl.errors import Location
from meshdsl.graph.actions import OutputAction
from meshdsl.graph.signature import Preconditions, ResultMask
from meshdsl.mlir.cache import lookup, store
from meshdsl.runtime.job import Job, JobBuffer, JobOutput, Threads
from meshdsl.runtime.mpi.detect import under_launcher
from meshdsl.sharding.boxes import Boxes
from meshdsl.sharding.cyclic import Dealing
from meshdsl.support.element_types import Array
from meshdsl.support.fingerprints import text_digest


def stored_job(key: str, constants: Sequence[Array]) -> Job | None:
    if (entry := lookup(_inputs(key))) is None:
        return None
    fields = json.loads(entry)
    counts, is_explicit = fields["threads"]
    fields.update(
        buffers=tuple(_decoded(each, constants) for each in fields["buffers"]),
        threads=Threads(tuple(counts), is_explicit),
        hosts=tuple(fields["hosts"]),
        index_arguments=tuple(map(tuple, fields["index_arguments"])),
        origins=fields["origins"].copy,
        outputs=tuple(_decoded_output(*each) for each in fields["outputs"]),
    )
    return Job(**fields)


def storing_job(key: str, constants: Sequence[Array], job: Job) -> Job:
    """The same job, which is stored once its SPMD program is made. Under a launcher, few ranks do that."""
    positions = {_memory(each): at for at, each in enumerate(constants)}

    @cache
    def origins() -> dict[str, str]:
        """Only launched ranks compare them."""
        return {name: text_digest([text]) for name, text in job.origins().items()} if under_launcher() else {}

    @cache
    def spmd() -> str:
        buffers = [_encoded(each, positions) for each in job.buffers]
        fields = vars(job) | {"spmd": job.spmd_ir, "buffers": buffers, "origins": origins()}
        fields["outputs"] = list(map(_encoded_output, job.outputs))
        store(_inputs(key), json.dumps(fields).encode())
        return job.spmd_ir

    if any(_memory(np.asarray(each.data)) not in positions for each in job.with_role("parameter")):
        return job
    return replace(job, spmd=spmd, origins=origins)


def _inputs(key: str) -> list[str]:
    return ["job", key, f"launched: {under_launcher()}"]


def _memory(array: Array) -> tuple[object, ...]:
    return array.ctypes.data, array.shape, array.strides, array.dtype


def _encoded(buffer: JobBuffer, positions: dict[tuple[object, ...], int]) -> dict[str, Any]:
    data: object = None
    if buffer.data is not None:
        data = positions[_memory(buffer.data)] if buffer.role == "parameter" else buffer.data.tolist()
    return vars(buffer) | {
        "owned": _encoded_boxes(buffer.owned),
        "stored": _encoded_boxes(buffer.stored),
        "location": vars(buffer.location),
        "data": data,
    }


def _decoded(fields: dict[str, Any], constants: Sequence[Array]) -> JobBuffer:
    data, (dtype, strides, *others) = fields["data"], fields["preconditions"]
    if data is not None:
        data = constants[data] if fields["role"] == "parameter" else np.array(data)
    fields.update(
        shape=tuple(fields["shape"]),
        owned=_decoded_boxes(*fields["owned"]),
        stored=_decoded_boxes(*fields["stored"]),
        location=Location(**fields["location"]),
        data=data,
        selects=fields["selects"] and ResultMask(*fields["selects"]),
        preconditions=Preconditions(dtype, strides and tuple(strides), *others),
    )
    return JobBuffer(**fields)


def _encoded_boxes(boxes: Boxes) -> list[object]:
    return [boxes.low.tolist(), boxes.high.tolist(), *(each and astuple(each) for each in boxes.order)]


def _decoded_boxes(low: list[Any], high: list[Any], *order: list[Any] | None) -> Boxes:
    return Boxes(low, high, tuple(Dealing(tuple(x[0]), *x[1:]) if x else None for x in order))


def _encoded_output(output: JobOutput) -> list[object]:
    return [output.action.to_json(), vars(output.location), [_encoded(each, {}) for each in output.buffers]]


def _decoded_output(action: str, location: dict[str, Any], operands: list[dict[str, Any]]) -> JobOutput:
    buffers, where = tuple(_decoded(each, ()) for each in operands), Location(**location)
    return JobOutput(OutputAction.from_json(action, [each.dtype for each in buffers], where), where, buffers)
