"""Print what `run` made: one run, one shard, or the runs of a folder of suites."""

from collections.abc import Iterable
from typing import TextIO

import click

from nofluke.cli.options import echo_json
from nofluke.cli.output import echo_lines, show_run, show_verdict, tell_ci
from nofluke.commands.public import collection_summary, worst_verdict
from nofluke.gate.shards import shard_exit_code
from nofluke.model.summary import EXIT_CODES
from nofluke.report.terminal import collection_lines
from nofluke.store.runs import StoredRun


def show_finished(run: StoredRun, *, as_json: bool, file: TextIO) -> int:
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
        echo_lines(collection_lines(verdict, [run.summary for run in finished]), file)
    tell_ci(*finished)
    return EXIT_CODES[verdict]
