"""Print a run."""

from collections.abc import Iterable
from typing import TextIO

import click

from nofluke.cli import INTERRUPTED
from nofluke.cli.options import echo_json, is_verbose
from nofluke.formats.text import shown
from nofluke.hosts.publish import publish
from nofluke.model.summary import EXIT_CODES
from nofluke.report.terminal import Line, summary_lines
from nofluke.store.journal import read_trials
from nofluke.store.runs import StoredRun


def echo_lines(lines: Iterable[Line], file: TextIO | None = None) -> None:
    for line in lines:
        click.echo(click.style(line.lead, fg=line.colour, bold=True) + line.text, file)


def show_run(
    run: StoredRun, *, as_json: bool, with_verdict: bool = False, file: TextIO | None = None
) -> None:
    if as_json:
        echo_json(run.summary, file)
    else:
        echo_lines(
            summary_lines(
                run.summary,
                read_trials(run.folder),
                shown(run.folder),
                with_verdict=with_verdict,
                verbose=is_verbose(),
            ),
            file,
        )


def show_verdict(run: StoredRun, *, as_json: bool, file: TextIO | None = None) -> int:
    """Also tells the CI system, and returns the exit code."""
    show_run(run, as_json=as_json, with_verdict=True, file=file)
    tell_ci(run)
    return EXIT_CODES[run.summary.verdict]


def show_interrupted(run: StoredRun, *, as_json: bool, file: TextIO | None = None) -> int:
    show_verdict(run, as_json=as_json, file=file)
    return INTERRUPTED


def tell_ci(*runs: StoredRun) -> None:
    for line in publish(runs):
        click.echo(line, err=True)
