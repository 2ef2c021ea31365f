"""Unroll a loop's body, with new kernels and tensors for each iteration."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from meshdsl.graph.ir import Read
from meshdsl.graph.kernels import Kernel, LinalgBody, NestBody, Tensor
from meshdsl.graph.statements import rewrite
from meshdsl.scalar.expressions import Scalar, substitute


@dataclass
class UnrolledIteration:
    """Maps the body's tensors, scalars and nodes to their copies. Those from outside map to themselves."""

    tensors: dict[Tensor, Tensor]
    scalars: dict[Scalar, Scalar]
    nodes: dict[Kernel | Read, Kernel | Read] = field(default_factory=dict)

    def __getitem__(self, tensor: Tensor) -> Tensor:
        return self.tensors.get(tensor, tensor)

    def add(self, nodes: Sequence[Kernel | Read]) -> None:
        for node in nodes:
            if isinstance(node, Read):
                symbol = self.scalars[node.symbol] = replace(node.symbol)
                self.nodes[node] = Read(self[node.tensor], symbol)
            else:
                self.nodes[node] = self._kernel(node)

    def _kernel(self, kernel: Kernel) -> Kernel:
        for result in (output.result for output in kernel.outputs):
            self.tensors[result] = replace(result, fill=result.fill and substitute(result.fill, self.scalars))
        body = kernel.body
        if isinstance(body, LinalgBody):
            body = replace(body, values=self._each(body.values), candidates=self._each(body.candidates))
        elif isinstance(body, NestBody):
            body = replace(body, statements=rewrite(body.statements, dict(self.scalars)))
        return replace(
            kernel,
            inputs=tuple(replace(each, tensor=self[each.tensor]) for each in kernel.inputs),
            outputs=tuple(
                replace(each, tensor=self[each.tensor], result=self[each.result]) for each in kernel.outputs
            ),
            body=body,
        )

    def _each(self, scalars: Sequence[Scalar]) -> tuple[Scalar, ...]:
        return tuple(substitute(scalar, self.scalars) for scalar in scalars)
