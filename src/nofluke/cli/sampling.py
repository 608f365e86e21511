"""What the commands that call a target share: their options, and keeping stdout clean."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TextIO, TypeVar

import click

from nofluke.cli.options import (
    FiniteRange,
    baseline_option,
    json_option,
    pool_option,
    verbose_option,
)
from nofluke.formats.lost_output import forgiving_copy

F = TypeVar("F", bound=Callable[..., Any])

set_option = click.option(
    "--set",
    "assignments",
    multiple=True,
    metavar="KEY=VALUE",
    help="Override a setting; target.NAME overrides a chat target's parameter.",
)


def filter_options(command: F) -> F:
    cases = click.option("--case", "cases", multiple=True, metavar="ID", help="Only this case.")
    tags = click.option("--tag", "tags", multiple=True, help="Only cases with this tag.")
    return cases(tags(command))


def cap_options(command: F) -> F:
    trials = click.option(
        "--max-trials", type=click.IntRange(0), help="Stop after this many trials."
    )
    cost = click.option("--max-cost", type=FiniteRange(0), help="Stop after this many US dollars.")
    return trials(cost(command))


_SHARED: tuple[Callable[[Any], Any], ...] = (
    click.option("--label", help="A name to find the run by."),
    click.option("--out", type=click.Path(path_type=Path), help="The run's folder."),
    set_option,
    baseline_option,
    pool_option,
    cap_options,
    click.option("--executor", metavar="WHERE", help="local, dask, or tcp://HOST:PORT for Dask."),
    verbose_option,
    json_option,
)


def sampling_options(command: F) -> F:
    for option in reversed(_SHARED):
        command = option(command)
    return command


def reserve_stdout() -> TextIO:
    """Send what a target prints to stderr, and return the real stdout.

    This is never undone, since a target that hung may print at any later time.
    """
    ours = forgiving_copy(sys.stdout)
    os.dup2(2, 1)
    return ours
