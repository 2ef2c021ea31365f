"""Build the shared libraries of these tests, as a user would."""

import shutil
import subprocess
from pathlib import Path

import pytest

from tests.harness import TIME_LIMIT


def build(library, source=None, factor=2, compiler="cc"):
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    source = source or Path(__file__).with_name("kernels.c")
    command = [compiler, "-w", "-shared", "-fPIC", f"-DFACTOR={factor}", source, "-o", library]
    subprocess.run(command, check=True, timeout=TIME_LIMIT)
    return library
