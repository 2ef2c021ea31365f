"""The notebooks run from top to bottom, and are stored without their outputs."""

import os

import nbformat
import pytest
from jupyter_client import AsyncKernelManager
from nbclient import NotebookClient

from tests.harness import ROOT

pytestmark = pytest.mark.slow

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))


def execute(path, folder):
    """On a kernel of this Python, whose sockets are files in the folder."""
    notebook = nbformat.read(path, as_version=4)
    manager = AsyncKernelManager(transport="ipc", ip=str(folder / "kernel"))
    manager.kernel_spec_manager.kernel_dirs = []
    client = NotebookClient(notebook, km=manager, timeout=600)
    # Its stand-in for an output widget sends on the socket that awaits the cell's reply, and can miss that
    # until the time limit. Without it, a widget's pictures and errors are outputs of the cell.
    client.widget_registry.clear()
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "IPYTHONDIR": str(folder)}
    return client.execute(cwd=path.parent, env=environment, cleanup_kc=True)


def outputs_of(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_and_draws(path, tmp_path_factory):
    stored = nbformat.read(path, as_version=4)
    assert not outputs_of(stored) and "widgets" not in stored.metadata
    outputs = outputs_of(execute(path, tmp_path_factory.mktemp("nb")))
    assert not [each for each in outputs if each["output_type"] == "error" or each.get("name") == "stderr"]
    shown = [each.get("data", {}) for each in outputs]
    assert sum("image/png" in each or "<img" in each.get("text/html", "") for each in shown) >= 4
