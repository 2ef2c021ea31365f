"""What `explain` and `run` print and write about a plan."""

import argparse
import json
import shutil
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import redirect_stdout

from meshdsl.api.planning import Plan
from meshdsl.cli import loading
from meshdsl.cli.output_files import OUTPUTS, STANDARD_OUTPUT, check_targets, chosen_targets
from meshdsl.errors import Error
from meshdsl.report.profile import Profile
from meshdsl.report.timeline import trace_text
from meshdsl.support import outputs
from meshdsl.support.files import user_path
from meshdsl.support.terminal import NARROWEST

_ROWS = 25


def add_explain_arguments(parser: argparse.ArgumentParser) -> None:
    flags = _add_table_arguments(parser)
    flags.add_argument("--why", metavar="TENSOR", help="only where its sharding came from, and the next best")
    forms = {"json": "as JSON", "html": "as one HTML file", "trace": "its predicted timeline, for Perfetto"}
    for form, meaning in forms.items():
        flags.add_argument(
            f"--{form}",
            nargs="?",
            const=STANDARD_OUTPUT,
            type=user_path,
            metavar="FILE",
            help=f"{meaning}; default: print it",
        )


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    flags = _add_table_arguments(parser)
    flags.add_argument("--profile", action="store_true", help="time each exchange too")
    flags.add_argument(
        "--trace",
        type=user_path,
        metavar="FILE",
        help="profile, and write the measured timeline for Perfetto",
    )
    flags.add_argument(
        "--html", type=user_path, metavar="FILE", help="profile, and write a report with the measurements"
    )


def _add_table_arguments(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    flags = parser.add_argument_group("reports")
    flags.add_argument(
        "--all", action="store_true", help=f"every row of each table, not the {_ROWS} costliest"
    )
    return flags


def explain(options: argparse.Namespace) -> None:
    targets = chosen_targets(options, "json", "html", "trace")
    if options.why is not None and targets:
        raise Error(f"--why only prints text. Leave out --{next(iter(targets))}.")
    # What a script prints must not end up in a document.
    with redirect_stdout(sys.stderr if STANDARD_OUTPUT in targets.values() else sys.stdout):
        plan = loading.load(options).plan
    check_targets(targets)
    if options.why is not None:
        print(plan.explain(options.why, width=_width()))
    elif targets:
        _write(targets, plan, None)
    else:
        show(plan, options)


def show(plan: Plan, options: argparse.Namespace) -> None:
    print(text := plan.explain(width=_width(), rows=None if options.all else _ROWS), flush=True)
    if "\n  … and " in text:
        print("\n--all lists every row.")


def show_profile(plan: Plan, profile: Profile, options: argparse.Namespace) -> None:
    if profile.steps:
        table = profile.table.shortened(None if options.all else _ROWS)
        print(f"\nExchanges, measured (predicted)\n{table.text(_width() or float('inf'))}")
    _write(chosen_targets(options, "html", "trace"), plan, profile)


def _write(targets: Mapping[str, str], plan: Plan, profile: Profile | None) -> None:
    makers: dict[str, Callable[[], Iterable[str]]] = {
        "json": lambda: [json.dumps(plan.to_dict(), indent=2, allow_nan=False), "\n"],
        "html": lambda: [plan.to_html(profile)],
        "trace": lambda: trace_text((profile or plan).timeline),
    }
    for form, target in targets.items():
        if target == STANDARD_OUTPUT:
            sys.stdout.writelines(makers[form]())
        else:
            outputs.write_text(target, OUTPUTS[form], makers[form]())


def _width() -> int | None:
    """A pipe gets whole lines, for `grep` and its like, unless COLUMNS is set."""
    columns = shutil.get_terminal_size((0, 0)).columns
    return max(columns, NARROWEST) if columns else None
