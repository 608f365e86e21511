"""Print a run, a shard or the runs of a folder of suites, and give the exit code."""

from collections.abc import Iterable
from typing import TextIO

import click

from nofluke.cli import INTERRUPTED
from nofluke.cli.options import echo_json, is_verbose
from nofluke.formats.text import shown
from nofluke.gate.verdict import shard_exit_code
from nofluke.hosts.registry import publish
from nofluke.model.summary import EXIT_CODES
from nofluke.report.lines import Line
from nofluke.report.terminal import collection_lines, summary_lines
from nofluke.store.journal import read_trials
from nofluke.store.runs import StoredRun


def show_result(
    result: object, lines: Iterable[Line], *, as_json: bool, file: TextIO | None
) -> None:
    """Print `result` as JSON, or else the `lines` that describe it."""
    if as_json:
        echo_json(result, file)
    else:
        _echo_lines(lines, file)


def show_run(
    run: StoredRun, *, as_json: bool, with_verdict: bool = False, file: TextIO | None = None
) -> None:
    trials, where = read_trials(run.folder), shown(run.folder)
    lines = summary_lines(
        run.summary, trials, where, with_verdict=with_verdict, verbose=is_verbose()
    )
    show_result(run.summary, lines, as_json=as_json, file=file)


def show_verdict(run: StoredRun, *, as_json: bool, file: TextIO | None = None) -> int:
    """Print a judged run, tell the CI system, and return the exit code."""
    show_run(run, as_json=as_json, with_verdict=True, file=file)
    _tell_ci(run)
    return EXIT_CODES[run.summary.verdict]


def show_interrupted(run: StoredRun, *, as_json: bool, file: TextIO | None = None) -> int:
    show_verdict(run, as_json=as_json, file=file)
    return INTERRUPTED


def show_finished(run: StoredRun, *, as_json: bool, file: TextIO) -> int:
    """Print what `nofluke run` made of one suite, and return the exit code."""
    if run.summary.origin == "measure":
        show_run(run, as_json=as_json, file=file)
        return 0
    if run.summary.shard is None:
        return show_verdict(run, as_json=as_json, file=file)
    code = shard_exit_code(run.summary)
    show_run(run, as_json=as_json, with_verdict=code != 0, file=file)
    if code == 0 and not as_json:
        click.echo("A shard has no verdict. Give every shard's folder to `nofluke merge`.", file)
    return code


def show_collection(runs: Iterable[StoredRun], *, as_json: bool, file: TextIO) -> int:
    from nofluke.commands.public import collection_summary, worst_verdict

    finished = []
    for run in runs:
        finished.append(run)
        if not as_json:
            show_run(run, as_json=False, with_verdict=run.summary.shard is None, file=file)
            click.echo(file=file)
    if as_json:
        echo_json(collection_summary(finished), file)
    if finished[0].summary.origin == "measure":
        return 0
    if finished[0].summary.shard:
        codes = {shard_exit_code(run.summary) for run in finished}
        return min(codes - {0}, default=0)
    verdict = worst_verdict(finished)
    if not as_json:
        _echo_lines(collection_lines(verdict, [run.summary for run in finished]), file)
    _tell_ci(*finished)
    return EXIT_CODES[verdict]


def search_exit_code(interrupted: bool, has_answer: bool) -> int:
    """The exit code of a sweep or a bisect."""
    return INTERRUPTED if interrupted else EXIT_CODES["pass" if has_answer else "untrusted"]


def _echo_lines(lines: Iterable[Line], file: TextIO | None = None) -> None:
    for line in lines:
        click.echo(click.style(line.lead, fg=line.colour, bold=True) + line.text, file)


def _tell_ci(*runs: StoredRun) -> None:
    for line in publish(runs):
        click.echo(line, err=True)
