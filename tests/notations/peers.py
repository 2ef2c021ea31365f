"""Prints the boxes that JAX or PyTorch give to random shardings. Each needs a process of its own."""

import json
import re
import sys

import numpy as np

MESHES = [{"x": 8}, {"x": 2, "y": 4}, {"x": 3, "y": 2}, {"x": 2, "y": 2, "z": 2}, {"x": 2, "y": 1, "z": 3}]


def random_case(generator):
    axes = MESHES[generator.integers(len(MESHES))]
    ranks = generator.permutation(np.prod([*axes.values()]))
    dims = [[] for _ in range(generator.integers(1, 4))]
    for axis in generator.permutation([*axes]).tolist():
        if generator.random() < 0.8:
            dims[generator.integers(len(dims))].append(axis)
    return axes, ranks.tolist(), dims


def named_by_xla(axes, ranks, dims):
    """A named sharding as XLA prints it, and the list of devices that XLA makes of it."""
    from jaxlib.xla_client import HloSharding

    mesh = ",".join(f"{name!r}={size}" for name, size in axes.items())
    entries = ",".join("{" + ",".join(map(repr, dim)) + "}" for dim in dims)
    devices = "" if ranks == sorted(ranks) else f"device_ids={tuple(ranks)}, "
    sharding = HloSharding.from_string(f"{{mesh[{mesh}], {devices}[{entries}]}}")
    return str(sharding), str(HloSharding.v3_to_v2_sharding(sharding))


def jax_cases(generator):
    import jax
    from jax.sharding import Mesh, NamedSharding, PartitionSpec

    import meshdsl as md

    jax.config.update("jax_num_cpu_devices", 8)
    for _ in range(150):
        axes, ranks, dims = random_case(generator)
        shape = tuple(int(np.prod([axes[axis] for axis in dim]) * generator.integers(1, 4)) for dim in dims)
        mesh = Mesh(np.array(jax.devices())[ranks].reshape([*axes.values()]), tuple(axes))
        sharding = NamedSharding(mesh, PartitionSpec(*(tuple(dim) or None for dim in dims)))
        indices = sharding.devices_indices_map(shape)
        lowered = jax.jit(abs).lower(jax.ShapeDtypeStruct(shape, "float32", sharding=sharding)).as_text()
        ours = md.Sharding.from_partition_spec(
            sharding, md.Mesh(md.Topology.uniform(len(ranks)), axes, ranks), shape
        )
        yield {
            "axes": axes,
            "ranks": ranks,
            "shape": shape,
            "boxes": [
                [part.indices(extent)[:2] for part, extent in zip(indices[device], shape, strict=True)]
                for device in jax.devices()[: len(ranks)]
            ],
            "spec": repr(sharding.spec),
            "exported": NamedSharding(mesh, ours.to_partition_spec()).devices_indices_map(shape) == indices,
            "hlo": str(sharding._to_xla_hlo_sharding(len(shape))),
            "named": named_by_xla(axes, ranks, dims),
            "shardy": re.search(r"sdy.mesh [^>]*>", lowered)[0]
            + re.search(r"#sdy.sharding<.*?>", lowered)[0],
        }


def torch_cases(generator):
    import torch
    from torch.distributed.tensor import Replicate, Shard

    import meshdsl as md

    for _ in range(150):
        axes, ranks, dims = random_case(generator)
        shape = generator.integers(1, 14, len(dims)).tolist()
        split = {axis: at for at, dim in enumerate(dims) for axis in dim}
        placements = tuple(Shard(split[axis]) if axis in split else Replicate() for axis in axes)
        parts = {}
        for rank, position in zip(ranks, np.ndindex(*axes.values()), strict=True):
            part = torch.arange(np.prod(shape)).reshape(shape)
            for placement, count, at in zip(placements, axes.values(), position, strict=True):
                if placement.is_shard():
                    part = placement._split_tensor(part, count, with_padding=False)[0][at]
            parts[rank] = part.ravel().tolist()
        ours = md.Sharding.from_dtensor(
            placements, md.Mesh(md.Topology.uniform(len(ranks)), axes, ranks), shape
        )
        yield {
            "axes": axes,
            "ranks": ranks,
            "shape": shape,
            "parts": [parts[rank] for rank in range(len(ranks))],
            "placements": repr(placements),
            "exported": ours.to_dtensor() == placements,
        }


if __name__ == "__main__":
    cases = {"jax": jax_cases, "torch": torch_cases}[sys.argv[1]]
    print(json.dumps(list(cases(np.random.default_rng(0)))))
