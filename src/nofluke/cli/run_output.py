"""Print a run, a shard or the runs of a folder of suites, and give the exit code."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import click

from nofluke.cli import INTERRUPTED
from nofluke.cli.output import echo_json, echo_lines, echo_result, is_verbose, wants_json
from nofluke.formats.text import shown
from nofluke.gate.verdict import shard_exit_code
from nofluke.hosts.registry import publish
from nofluke.model.summary import EXIT_CODES
from nofluke.report.dry_run import DryRun, dry_run_lines
from nofluke.report.lines import Line
from nofluke.report.terminal import collection_lines, summary_lines
from nofluke.store.journal import read_trials
from nofluke.store.runs import StoredRun


def show_run(run: StoredRun, *, with_verdict: bool = False) -> None:
    echo_result(run.summary, _run_lines(run, with_verdict))


def show_verdict(run: StoredRun) -> int:
    """Print a judged run, tell the CI system, and return the exit code."""
    show_run(run, with_verdict=True)
    _tell_ci(run)
    return EXIT_CODES[run.summary.verdict]


@contextmanager
def showing_interrupted_run() -> Iterator[None]:
    """If a run inside this is interrupted, print what it has so far, and exit."""
    from nofluke.lifecycle.owner import Interrupted

    try:
        yield
    except Interrupted as interruption:
        show_verdict(interruption.run)
        click.get_current_context().exit(INTERRUPTED)


def show_finished(run: StoredRun) -> int:
    """Print what `nofluke run` made of one suite, and return the exit code."""
    if run.summary.origin == "measure":
        show_run(run)
        return 0
    if run.summary.shard is None:
        return show_verdict(run)
    code = shard_exit_code(run.summary)
    show_run(run, with_verdict=code != 0)
    if code == 0 and not wants_json():
        echo_lines(["A shard has no verdict. Give every shard's folder to `nofluke merge`."])
    return code


def show_collection(runs: Iterable[StoredRun]) -> int:
    from nofluke.commands.public import collection_summary, worst_verdict

    finished = []
    for run in runs:
        finished.append(run)
        if not wants_json():
            echo_lines([*_run_lines(run, with_verdict=run.summary.shard is None), ""])
    if wants_json():
        echo_json(collection_summary(finished))
    if finished[0].summary.origin == "measure":
        return 0
    if finished[0].summary.shard:
        codes = {shard_exit_code(run.summary) for run in finished}
        return min(codes - {0}, default=0)
    verdict = worst_verdict(finished)
    if not wants_json():
        echo_lines(collection_lines(verdict, [run.summary for run in finished]))
    _tell_ci(*finished)
    return EXIT_CODES[verdict]


def show_dry_runs(runs: list[DryRun], is_collection: bool) -> int:
    lines = (line for run in runs for line in dry_run_lines(run))
    echo_result({"suites": runs} if is_collection else runs[0], lines)
    return 0


def search_exit_code(interrupted: bool, has_answer: bool) -> int:
    """The exit code of a sweep or a bisect."""
    return INTERRUPTED if interrupted else EXIT_CODES["pass" if has_answer else "untrusted"]


def _run_lines(run: StoredRun, with_verdict: bool) -> Iterator[Line]:
    trials, where = read_trials(run.folder), shown(run.folder)
    return summary_lines(
        run.summary, trials, where, with_verdict=with_verdict, verbose=is_verbose()
    )


def _tell_ci(*runs: StoredRun) -> None:
    for line in publish(runs):
        click.echo(line, err=True)
