"""The commands that take a schedule: `run`, `explain`, `emit` and `hostfile`."""

import argparse
from collections.abc import Callable
from typing import Any

from meshdsl.cli import loading, reports, running
from meshdsl.errors import Error
from meshdsl.support.files import user_path
from meshdsl.topology.hosts import HOST_FILES


def register(commands: Any) -> None:
    def command(
        name: str, handler: Callable[[argparse.Namespace], None], summary: str
    ) -> argparse.ArgumentParser:
        parser: argparse.ArgumentParser = commands.add_parser(name, help=summary, description=summary)
        parser.set_defaults(handler=handler)
        loading.add_arguments(parser)
        return parser

    run = command("run", running.run, "show a plan, run it on MPI ranks, check it and time it")
    run.add_argument(
        "--seed", type=int, default=0, help="for the random inputs that are made when none are given"
    )
    run.add_argument("--check", action="store_true", help="compare the results with those of one rank")
    run.add_argument(
        "--repeat", type=int, default=3, metavar="N", help="how many calls to take the best time of"
    )
    run.add_argument("--timeout", type=float, metavar="SECONDS", help="for planning, compiling and running")
    run.add_argument(
        "-o",
        "--output",
        type=user_path,
        metavar="FILE",
        help="save the results and the changed memrefs, as .npz, .npy, .zarr, .h5 or .nc",
    )
    reports.add_run_arguments(run)
    reports.add_explain_arguments(command("explain", reports.explain, "show a plan without running it"))
    emit = command("emit", _emit, "write a plan's payload, SPMD program and two transform scripts")
    emit.add_argument("-o", "--output", default=".", type=user_path, metavar="FOLDER")
    emit.add_argument(
        "--object", action="store_true", help="write an object file, a C header and a Fortran module instead"
    )
    emit.add_argument("--name", help="of the files and symbols of --object; default: the function's")
    hosts = command("hostfile", _hostfile, "print the file that puts each rank on its planned host")
    hosts.add_argument("--launcher", choices=HOST_FILES, default="openmpi")
    hosts.add_argument("-o", "--output", type=user_path, metavar="FILE")


def _emit(options: argparse.Namespace) -> None:
    if options.name is not None and not options.object:
        raise Error("--name is for the files of --object. Add --object, or leave out --name.")
    plan = loading.load(options).plan
    files = plan.emit_object(options.output, options.name) if options.object else plan.emit(options.output)
    print(*files, sep="\n")


def _hostfile(options: argparse.Namespace) -> None:
    mesh = loading.load(options).plan.mesh
    if options.output:
        mesh.write_hostfile(options.output, options.launcher)
    else:
        print(mesh.hostfile(options.launcher), end="")
