"""`nofluke exec`"""

from pathlib import Path
from typing import Any

import click

from nofluke.cli.options import (
    FiniteRange,
    baseline_option,
    echo_json,
    json_option,
    not_blank,
    pool_option,
    verbose_option,
)


@click.command("exec", context_settings={"allow_interspersed_args": False})
@click.argument("arguments", nargs=-1, required=True, metavar="-- COMMAND...")
@click.option("--report", type=Path, metavar="PATH", help="The file, folder or glob it writes.")
@click.option("--repeats", type=click.IntRange(1, 10_000), metavar="N", help="Times to run it.")
@click.option(
    "--select",
    metavar="TEMPLATE",
    help="Arguments that make it run one case, with {id}, {name}, {pattern} or {file}. "
    "Lets nofluke run a case again when it looks worse.",
)
@click.option("--format", metavar="NAME", help="Read only this format: junit, table, inspect, ...")
@click.option(
    "--timeout",
    type=FiniteRange(0, 1e6, min_open=True),
    metavar="SECONDS",
    help="Stop the command when one go takes longer.",
)
@click.option("--out", type=Path, metavar="DIR", help="Write the run to this folder.")
@click.option("--label", metavar="NAME", help="A name for the run, which other commands accept.")
@click.option("--suite", metavar="NAME", help="The suite whose history the run belongs to.")
@click.option(
    "--against",
    metavar="auto|none|REF",
    callback=not_blank,
    help="Judge against a base commit, in whose checkout the command also runs.",
)
@baseline_option
@pool_option
@click.option(
    "--setup", is_flag=True, help="COMMAND is an install step: retry it, as [retry] says."
)
@verbose_option
@json_option
def command(arguments: tuple[str, ...], setup: bool, as_json: bool, **options: Any) -> int:
    """Repeat another runner, and gate its reports.

    \b
      nofluke exec --repeats 3 --report junit.xml -- pytest --junitxml=junit.xml
      nofluke exec --setup -- npm ci

    The exit code is the verdict. A runner that writes no report is not started again: exit 3.
    """
    if setup:
        return _set_up(arguments, options, as_json)
    if options["report"] is None:
        raise click.UsageError("Say with --report PATH where the command writes its results.")
    from nofluke.cli.output import show_interrupted, show_verdict
    from nofluke.commands.external.executing import ExecOptions, execute
    from nofluke.lifecycle.owner import Interrupted

    try:
        run = execute(arguments, ExecOptions(keep_stdout=as_json, **options), _say)
    except Interrupted as interruption:
        return show_interrupted(interruption.run, as_json=as_json)
    return show_verdict(run, as_json=as_json)


def _set_up(arguments: tuple[str, ...], options: dict[str, Any], as_json: bool) -> int:
    from nofluke.hosts.setup_step import run_setup
    from nofluke.lifecycle.project import load_project
    from nofluke.model.summary import EXIT_CODES
    from nofluke.model.words import counted

    timeout = options.pop("timeout")
    if given := [name for name, value in options.items() if value is not None]:
        raise click.UsageError(f"--{given[0]} is for evals, and does not go with --setup.")
    policy = load_project().policies.retry
    result = run_setup(arguments, policy, say=_say, timeout=timeout, keep_stdout=as_json)
    retries = counted(result.retries, "retry", "retries")
    if as_json:
        echo_json(result)
    elif result.succeeded:
        click.echo(f"Setup succeeded, with {retries}.")
    else:
        click.echo(f"Setup failed, with {retries}. This says nothing about the evals.")
    return EXIT_CODES["pass" if result.succeeded else "untrusted"]


def _say(line: str) -> None:
    from nofluke.formats.escape import plain

    click.echo(f"nofluke: {plain(line)}", err=True)
