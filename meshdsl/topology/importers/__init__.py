"""Other tools' descriptions of a cluster, as the sections of a topology file.

None of them says how fast anything is, so the caller supplies the figures.
"""

import re
from collections.abc import Callable
from pathlib import Path

from meshdsl.topology.importers.common import Assumed, Sections
from meshdsl.topology.importers.hostfile import from_hostfile, statements
from meshdsl.topology.importers.nvidia import from_nvidia_smi
from meshdsl.topology.importers.slurm_conf import from_slurm
from meshdsl.topology.importers.slurm_yaml import from_slurm_yaml

__all__ = ["IMPORTERS", "Assumed", "from_hostfile", "from_slurm", "recognise"]

IMPORTERS: dict[str, Callable[[str, str, Assumed], Sections]] = {
    "slurm": from_slurm,
    "slurm-yaml": from_slurm_yaml,
    "hostfile": from_hostfile,
    "nvidia-smi": from_nvidia_smi,
}


def recognise(text: str, file: str) -> str:
    """The name of an importer, or "yaml" for a topology of meshdsl's own."""
    content = "\n".join(line for line, _ in statements(text, file))
    if re.match(r"(%.*\n)*(---\s+)?(!!seq\s+)?(-\s|\[)", content) and re.search(r"\btopology\"? ?:", content):
        return "slurm-yaml"
    if Path(file).suffix.lower() in (".yaml", ".yml", ".json") or re.search(r"\bnodes\"? ?:(\s|\[)", content):
        return "yaml"
    if re.search(r"\b(switch|block|ring|torus)name\s*=", content, re.IGNORECASE):
        return "slurm"
    return "nvidia-smi" if re.search(r"^GPU0\s+X\b", content, re.MULTILINE) else "hostfile"
