"""Run a lowering script: meshdsl's passes in Python, and the ops between them in upstream's interpreter.

The bindings can't define transform ops, so a `transform.annotate` with a pass's name stands for its call.
"""

from functools import cache, partial
from itertools import groupby

from mlir import ir
from mlir.dialects import transform
from mlir.dialects.transform.interpreter import apply_named_sequence

from meshdsl.errors import Error, Location, suggest
from meshdsl.lowering.passes import ON_KERNELS, ON_TENSORS, PASSES
from meshdsl.lowering.scalars.floats import FREEDOMS
from meshdsl.mlir.attributes import KERNEL, PREFIX
from meshdsl.mlir.rewrite import substitute
from meshdsl.mlir.stage import run_pass
from meshdsl.mlir.transform_scripts import MAIN, TransformScript
from meshdsl.mlir.traversal import body, is_invariant, nested, ops_in, producer, terminator

_FILE = "the lowering script"


class ScriptInterpreter:
    """Parses and checks a script. It runs in two parts, divided at the first pass on kernels."""

    def __init__(self, text: str) -> None:
        self._script = TransformScript(text, _FILE)
        self._module = self._script.parse()
        self._sequences = {
            op.attributes["sym_name"].value: op for op in nested(self._module, "transform.named_sequence")
        }
        main = self._sequences.get(MAIN)
        if main is None or not main.regions[0].blocks or len(body(main).arguments) != 1:
            raise Error(f"there is no @{MAIN} of one argument. Start from plan.lowering_ir.", Location(_FILE))
        self._main = main
        self._ops = ops_in(body(main))[:-1]
        for op in nested(self._module, "transform.annotate"):
            self._check_annotation(op)
        self._first_on_kernels = next(
            (at for at, op in enumerate(self._ops) if _pass_name(op) in ON_KERNELS), len(self._ops)
        )

    def run_up_to_kernels(self, program: ir.Operation) -> None:
        self._run(self._ops[: self._first_on_kernels], program)

    def run_on_kernels(self, program: ir.Operation) -> None:
        self._run(self._ops[self._first_on_kernels :], program)
        if _has_tensors(program):
            raise Error("the program is left on tensors. Include @bufferize.", Location(_FILE))

    def _run(self, ops: list[ir.Operation], program: ir.Operation) -> None:
        has_tensors = cache(partial(_has_tensors, program))
        for name, segment in groupby(ops, _pass_name):
            if name is None:
                has_tensors.cache_clear()
                upstream = list(segment)
                run_pass(_segment_name(upstream), partial(self._interpret, upstream), program)
                continue
            for op in segment:
                if name not in ON_TENSORS and has_tensors():
                    raise Error(
                        f"{name} works on buffers. Move it after @bufferize.", self._script.where(op.location)
                    )
                run_pass(name.replace("_", "-"), PASSES[name], program)

    def _interpret(self, ops: list[ir.Operation], program: ir.Operation) -> None:
        """Copies upstream ops into a sequence of their own, and applies that to the program."""
        self._check_kernels_exist(ops, program)
        handle = transform.AnyOpType.get()
        with ir.InsertionPoint(body(self._module)):
            consumed = {"transform.consumed": ir.UnitAttr.get()}
            sequence = transform.NamedSequenceOp(f"{PREFIX}segment", [handle], [], arg_attrs=[consumed])
        values: dict[ir.Value, ir.Value] = {}
        with ir.InsertionPoint(sequence.body):
            for op in ops:
                for value in self._outer_handles(op, values):
                    values[value] = sequence.bodyTarget
                substitute(copy := op.clone().operation, values)
                values.update(zip(op.results, copy.results, strict=True))
            transform.YieldOp()
        try:
            apply_named_sequence(program, sequence, self._module)
        except ValueError as error:
            raise self._script.failure("lowering failed", str(error)) from None
        sequence.erase()

    def _outer_handles(self, root: ir.Operation, known: dict[ir.Value, ir.Value]) -> list[ir.Value]:
        """The handles that an op uses from earlier segments. Only the program's is still valid."""
        operands = (value for op in (root, *nested(root)) for value in op.operands if value not in known)
        earlier = [each for each in operands if is_invariant(each, root)]
        if not all(map(self._is_program, earlier)):
            raise Error(
                "this uses a handle from before one of meshdsl's passes, which may have replaced its ops. "
                "Match them again.",
                self._script.where(root.location),
            )
        return earlier

    def _is_program(self, handle: ir.Value, arguments: list[bool] | None = None) -> bool:
        """Whether a handle stands for the whole module.

        In an included sequence, `arguments` says this for each of the sequence's arguments.
        """
        op = producer(handle)
        if op is None:
            return arguments[handle.arg_number] if arguments else bool(handle.owner == body(self._main))
        if op.name == "transform.include" and (callee := self._callee(op)):
            yielded = terminator(body(callee)).operands[handle.result_number]
            return self._is_program(yielded, [self._is_program(each, arguments) for each in op.operands])
        return op.name == "transform.apply_registered_pass" and self._is_program(op.operands[0], arguments)

    def _callee(self, include: ir.Operation) -> ir.Operation | None:
        sequence = self._sequences.get(include.attributes["target"].value)
        return sequence if sequence and sequence.regions[0].blocks else None

    def _check_annotation(self, op: ir.Operation) -> None:
        name, on_program = op.attributes["name"].value, op in self._ops and self._is_program(op.operands[0])
        if _pass_name(op) and not on_program:
            raise Error(
                f'"{name}" takes the whole program, in @{MAIN}. Move it there.',
                self._script.where(op.location),
            )
        known = [*FREEDOMS, *(PREFIX + each for each in PASSES)]
        if on_program and name.startswith(PREFIX) and name not in known:
            raise Error(f'there is no pass "{name}". {suggest(name, known)}', self._script.where(op.location))

    def _check_kernels_exist(self, ops: list[ir.Operation], program: ir.Operation) -> None:
        """Upstream's match would silently give an empty handle."""
        for op in (each for root in ops for each in (root, *nested(root))):
            if op.name == "transform.include" and (callee := self._callee(op)):
                self._check_kernels_exist([callee], program)
            elif (wanted := _wanted_kernel(op)) is not None:
                names = [
                    each.attributes[KERNEL].value for each in nested(program) if KERNEL in each.attributes
                ]
                if wanted not in names:
                    raise Error(
                        f'there is no kernel "{wanted}" here. It may have been fused or folded away. '
                        f"{suggest(wanted, names)}",
                        self._script.where(op.location),
                    )


def _wanted_kernel(op: ir.Operation) -> str | None:
    if "op_attrs" in op.attributes and KERNEL in op.attributes["op_attrs"]:
        return str(op.attributes["op_attrs"][KERNEL].value)
    return None


def _segment_name(ops: list[ir.Operation]) -> str:
    """Consecutive upstream ops count as one pass, named after the first sequence that they include."""
    included = (op.attributes["target"].value for op in ops if op.name == "transform.include")
    return str(next(included, "transform")).replace("_", "-")


def _pass_name(op: ir.Operation) -> str | None:
    name = op.attributes["name"].value if op.name == "transform.annotate" else ""
    return name if name.startswith(PREFIX) and (name := name.removeprefix(PREFIX)) in PASSES else None


def _has_tensors(program: ir.Operation) -> bool:
    return bool(nested(program, "bufferization.to_tensor", "tensor"))
