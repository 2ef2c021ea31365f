"""All that a plan decides. Its steps follow from this."""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, field, replace

from meshdsl.graph.ir import Read
from meshdsl.graph.kernels import Kernel, Tensor
from meshdsl.sharding.boxes import Boxes
from meshdsl.sharding.sharding import Sharding
from meshdsl.spmd.kernel_partition import ReadSet, Split


@dataclass
class Decisions:
    splits: dict[Kernel, Split] = field(default_factory=dict)
    homes: dict[Tensor, Sharding] = field(default_factory=dict)
    """For arguments, and the values of control flow."""
    required: dict[Tensor, Sharding] = field(default_factory=dict)
    """For the tensors that annotations bind, directly or through elementwise kernels."""
    uses: dict[tuple[Kernel, Tensor], Sharding] = field(default_factory=dict)
    frugal: bool = False
    """Save memory at the cost of time: fetch for each use anew, and in panels."""
    panels: set[Kernel] = field(default_factory=set)
    """The kernels that each add one panel of a product."""
    ahead: dict[Kernel, dict[Tensor, ReadSet]] = field(default_factory=dict)
    """What is fetched before a kernel, for those that follow it too."""
    kept: dict[Tensor, list[Boxes]] = field(default_factory=dict)
    """For values that a loop carries: the parts of a halo that go round with them."""

    def copy(self) -> "Decisions":
        return Decisions(**{name: copy(value) for name, value in vars(self).items()})

    def twin(self, tensor: Tensor) -> Tensor:
        """A new tensor, about which the same is decided."""
        self.extend_to({}, {tensor: (twin := replace(tensor))})
        return twin

    def extend_to(
        self, steps: Mapping[Kernel | Read, Kernel | Read], tensors: Mapping[Tensor, Tensor]
    ) -> None:
        """Decides the same for the copies of some steps and tensors."""
        for old, new in steps.items():
            if isinstance(old, Kernel) and isinstance(new, Kernel):
                self.splits[new] = replace(self.splits[old], kernel=new)
                for before, after in zip(old.operands, new.operands, strict=True):
                    if sharding := self.uses.get((old, before.tensor)):
                        self.uses[new, after.tensor] = sharding
        for table in (self.homes, self.required):
            table |= {new: table[old] for old, new in tensors.items() if old in table and new not in table}
