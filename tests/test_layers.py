"""The package's structure: its layers, its imports and the names of its types."""

import ast
from collections import Counter

import networkx as nx
import pytest

from tests.harness import ROOT

LAYERS = [
    "support",
    "topology",
    "sharding",
    "scalar",
    "mlir",
    "graph",
    "tensor",
    "frontends",
    "collectives",
    "solver",
    "schedule",
    "spmd",
    "planner",
    "emit",
    "lowering",
    "runtime",
    "report",
    "api",
    "cli",
]
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        path.read_text()
    )
    for path in (ROOT / "meshdsl").rglob("*.py")
}


@pytest.fixture(scope="module")
def imports():
    """It includes the imports inside functions, and those for type checking."""
    graph = nx.DiGraph()
    for module, tree in MODULES.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("meshdsl."):
                names = (f"{node.module}.{each.name}" for each in node.names)
                graph.add_edges_from((module, name if name in MODULES else node.module) for name in names)
    return graph


def test_every_package_is_a_layer():
    assert {path.parent.name for path in ROOT.glob("meshdsl/*/__init__.py")} == set(LAYERS)


@pytest.mark.parametrize("layer", LAYERS)
def test_a_package_imports_only_from_those_before_it(layer, imports):
    edges = [edge for edge in imports.edges if f"{edge[0]}.".startswith(f"meshdsl.{layer}.")]
    assert edges
    assert [edge for edge in edges if edge[1].split(".")[1] in LAYERS[LAYERS.index(layer) + 1 :]] == []


def test_no_modules_import_each_other_in_a_circle(imports):
    assert [each for each in nx.strongly_connected_components(imports) if len(each) > 1] == []


def test_no_two_public_types_share_a_name():
    names = Counter(
        each.name for tree in MODULES.values() for each in tree.body if isinstance(each, ast.ClassDef)
    )
    assert [name for name, count in names.items() if count > 1 and not name.startswith("_")] == []
