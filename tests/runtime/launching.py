"""Run a module under this environment's MPI launcher."""

import subprocess
import sys
import tempfile

from meshdsl.runtime.local.launcher import launch_command
from tests.harness import ROOT, TIME_LIMIT

IS_OPEN_MPI = "--oversubscribe" in launch_command(1)[0]


def launch(ranks, module, *arguments):
    prefix, environment = launch_command(ranks)
    environment["MPIEXEC_TIMEOUT"] = str(2 * TIME_LIMIT)  # The launcher ends its ranks; killing it would not.
    # Open MPI names a folder after its process id, and fails if a killed launcher with that id left one.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        return subprocess.run(
            [*prefix, sys.executable, "-m", module, *map(str, arguments)],
            env=environment | {"TMPDIR": folder},
            cwd=ROOT,
            capture_output=True,
            text=True,
            timeout=3 * TIME_LIMIT,
            check=False,
        )
