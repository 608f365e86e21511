from typing import Any

import click

from nofluke.cli.sampling import reserve_stdout, sampling_options


@click.command("merge")
@click.argument("runs", nargs=-1, required=True, metavar="RUN...")
@sampling_options
def command(
    runs: tuple[str, ...], assignments: tuple[str, ...], as_json: bool, **asked: Any
) -> int:
    """Join shards, and give the whole run's verdict.

    Each RUN is a shard, or a folder that holds shards. Cases that look worse get extra trials, so
    run this where the suite itself can run.
    """
    from nofluke.cli.output import show_interrupted, show_verdict
    from nofluke.commands.suite_run.merging import merge_runs
    from nofluke.lifecycle.options import RunOptions
    from nofluke.lifecycle.owner import Interrupted
    from nofluke.report.progress import progress_on_stderr
    from nofluke.suite.loading import parse_overrides

    options = RunOptions(
        supervised=True,
        overrides=parse_overrides(assignments),
        progress=progress_on_stderr,
        **asked,
    )
    stdout = reserve_stdout()
    try:
        return show_verdict(merge_runs(runs, options), as_json=as_json, file=stdout)
    except Interrupted as interruption:
        return show_interrupted(interruption.run, as_json=as_json, file=stdout)
