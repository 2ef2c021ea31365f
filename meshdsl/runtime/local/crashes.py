"""A local rank's own record of the signal that ends it.

MPICH's launcher kills the other ranks at once, and may then name one of those, or its own signal.
"""

import faulthandler
import os
import signal
from pathlib import Path

_SIGNALS = (signal.SIGSEGV, signal.SIGFPE, signal.SIGBUS, signal.SIGILL, signal.SIGABRT)


def record_crash(folder: Path, rank: int) -> None:
    faulthandler.enable(os.open(folder / f"crash.{rank}", os.O_WRONLY | os.O_CREAT, 0o600), all_threads=False)


def recorded_crash(folder: Path) -> tuple[int, int] | None:
    """A rank that has crashed, and its signal."""
    for path in sorted(folder.glob("crash.*")):
        heading = path.read_text(errors="replace").partition("\n")[0].replace("-", " ")
        for number in _SIGNALS:
            if heading.endswith(str(signal.strsignal(number))):
                return int(path.suffix[1:]), number
    return None
