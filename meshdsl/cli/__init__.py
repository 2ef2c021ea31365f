"""The `meshdsl` command."""

import argparse
import io
import os
import re
import signal
import sys
from collections.abc import Sequence

from meshdsl import __version__
from meshdsl.errors import Error
from meshdsl.support.own_process import collect_garbage_rarely
from meshdsl.support.terminal import printable


def main(arguments: Sequence[str] | None = None) -> int:
    if arguments is None:  # This process is the command, and not a program that calls it.
        collect_garbage_rarely()
    from meshdsl.cli import calibrate, plans, topology

    parser = argparse.ArgumentParser(prog="meshdsl", description="Distribute MLIR programs over MPI ranks.")
    parser.add_argument("--version", action="version", version=f"meshdsl {__version__}")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for module in (plans, topology, calibrate):
        module.register(commands)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        options = parser.parse_args(arguments)
        options.handler(options)
        print(end="", flush=True)
    except Error as error:
        print(re.sub(r"[^\n\t]+", lambda found: printable(found[0]), f"meshdsl: {error}"), file=sys.stderr)
        return 1
    except BrokenPipeError:
        # The reader has had enough. Python flushes once more as it ends, and that must not fail.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except KeyboardInterrupt:
        print("meshdsl: interrupted", file=sys.stderr)
        return 130
    return 0
