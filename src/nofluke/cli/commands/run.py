import re
from pathlib import Path
from typing import Any

import click

from nofluke.cli.options import not_blank
from nofluke.cli.sampling import filter_options, reserve_stdout, sampling_options

_NOT_WITH_RESUME = (
    "repeats",
    "cases",
    "tags",
    "out",
    "label",
    "against",
    "shard",
    "oracle",
    "measure",
    "write_pin",
    "record",
)


def _shard(ctx: click.Context, param: click.Parameter, text: str | None) -> object:
    if text is None:
        return None
    from nofluke.model.summary import Shard

    parts = re.fullmatch(r"(\d{1,6})/(\d{1,6})", text.strip())
    if not parts or not 1 <= int(parts[1]) <= int(parts[2]):
        raise click.BadParameter("write I/N with I from 1 to N, such as 2/3.")
    return Shard(int(parts[1]), int(parts[2]))


@click.command("run")
@click.argument("path", type=click.Path(path_type=Path), default=".")
@click.option("--repeats", type=click.IntRange(1, 1_000_000), help="Trials for each case.")
@filter_options
@click.option(
    "--against",
    metavar="auto|none|REF",
    callback=not_blank,
    help="Judge against a base commit, run alongside. auto finds it; none uses stored counts.",
)
@click.option(
    "--resume",
    metavar="RUN",
    callback=not_blank,
    help="Take the trials of this run that have no grade.",
)
@click.option("--shard", metavar="I/N", callback=_shard, help="Run one share, for `merge`.")
@click.option(
    "--measure", is_flag=True, help="Only take and store the planned trials: no verdict, exit 0."
)
@click.option("--oracle", is_flag=True, help="Grade the reference answers instead of the target.")
@click.option(
    "--write-pin",
    type=click.Path(path_type=Path),
    help="With --oracle: list the runnable ids here.",
)
@click.option(
    "--record", is_flag=True, help="Make and record the tool calls that have no recording."
)
@sampling_options
def command(
    path: Path, resume: str | None, assignments: tuple[str, ...], as_json: bool, **asked: Any
) -> int:
    """Run a suite, every suite under a folder, or one case folder."""
    from nofluke.cli.output import show_interrupted
    from nofluke.cli.run_output import show_collection, show_finished
    from nofluke.commands.suite_run.resuming import resume_run
    from nofluke.commands.suite_run.running import run_suites
    from nofluke.lifecycle.options import RunOptions
    from nofluke.lifecycle.owner import Interrupted
    from nofluke.report.progress import progress_on_stderr
    from nofluke.suite.discovery import find_suites
    from nofluke.suite.loading import parse_overrides

    if resume and (given := [name for name in _NOT_WITH_RESUME if asked[name]]):
        flag = {"cases": "case", "tags": "tag"}.get(given[0], given[0].replace("_", "-"))
        raise click.UsageError(f"--resume keeps the run as it was planned. Leave out --{flag}.")
    options = RunOptions(
        supervised=True,
        overrides=parse_overrides(assignments),
        progress=progress_on_stderr,
        **asked,
    )
    stdout = reserve_stdout()
    try:
        if resume:
            return show_finished(resume_run(resume, options), as_json=as_json, file=stdout)
        found = find_suites(path)
        runs = run_suites(found, options)
        if found.is_collection:
            return show_collection(runs, as_json=as_json, file=stdout)
        return show_finished(next(runs), as_json=as_json, file=stdout)
    except Interrupted as interruption:
        return show_interrupted(interruption.run, as_json=as_json, file=stdout)
