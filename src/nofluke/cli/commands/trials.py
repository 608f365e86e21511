"""The commands that take trials or import them: run, merge, exec, import, sweep and bisect."""

import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from nofluke.cli.options import (
    FiniteRange,
    baseline_option,
    not_blank,
    path_argument,
    pool_option,
    run_options,
    set_option,
)
from nofluke.cli.output import echo_result, json_option, reserve_stdout, verbose_option, wants_json

_Decorator = Callable[[Any], Any]

commands = click.Group()


_NOT_WITH_RESUME = (
    "repeats",
    "cases",
    "tags",
    "failed",
    "dry_run",
    "out",
    "label",
    "against",
    "shard",
    "oracle",
    "measure",
    "write_pin",
    "record",
)


def _together(*options: _Decorator) -> _Decorator:
    """One decorator that adds all of `options`, in that order."""

    def decorate(function: Any) -> Any:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


def _against_option(help: str) -> _Decorator:
    return click.option("--against", metavar="auto|none|REF", callback=not_blank, help=help)


_filter_options = _together(
    click.option(
        "--case",
        "cases",
        multiple=True,
        metavar="GLOB",
        help="Only this case, or those that match.",
    ),
    click.option("--tag", "tags", multiple=True, help="Only cases with this tag."),
)
_cap_options = _together(
    click.option("--max-trials", type=click.IntRange(0), help="Stop after this many trials."),
    click.option("--max-cost", type=FiniteRange(0), help="Stop after this many US dollars."),
)
_sampling_options = _together(
    click.option("--label", help="A name to find the run by."),
    click.option("--out", type=click.Path(path_type=Path), help="The run's folder."),
    set_option,
    baseline_option,
    pool_option,
    _cap_options,
    click.option("--executor", metavar="WHERE", help="local, dask, or tcp://HOST:PORT for Dask."),
    verbose_option,
    json_option,
)
_stored_as_options = _together(
    click.option("--out", type=Path, metavar="DIR", help="Write the run to this folder."),
    click.option(
        "--label", metavar="NAME", help="A name for the run, which other commands accept."
    ),
    click.option("--suite", metavar="NAME", help="The suite whose history the run belongs to."),
)
_format_option = click.option(
    "--format", metavar="NAME", help="Read only this format: junit, table, inspect, ..."
)


def _shard(ctx: click.Context, param: click.Parameter, text: str | None) -> object:
    if text is None:
        return None
    from nofluke.model.summary import Shard

    parts = re.fullmatch(r"(\d{1,6})/(\d{1,6})", text.strip())
    if not parts or not 1 <= int(parts[1]) <= int(parts[2]):
        raise click.BadParameter("write I/N with I from 1 to N, such as 2/3.")
    return Shard(int(parts[1]), int(parts[2]))


@commands.command("run")
@path_argument
@click.option("--repeats", type=click.IntRange(1, 1_000_000), help="Trials for each case.")
@_filter_options
@click.option("--failed", is_flag=True, help="Only cases that failed or erred when they last ran.")
@click.option("--no-replay", is_flag=True, help="Take every trial live, and record none.")
@click.option("--dry-run", is_flag=True, help="Say what would run and its likely cost, and stop.")
@_against_option(
    "Judge against a base commit, run alongside. auto finds it; none uses stored counts."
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
@_sampling_options
def run_command(path: Path, resume: str | None, **asked: Any) -> int:
    """Run a suite, every suite under a folder, or one case folder."""
    from nofluke.cli.run_output import (
        show_collection,
        show_dry_runs,
        show_finished,
        showing_interrupted_run,
    )
    from nofluke.commands.edit_loop import chosen_suites, dry_run
    from nofluke.commands.run import resume_run, run_suites
    from nofluke.suite.loader import find_suites

    if resume and (given := [name for name in _NOT_WITH_RESUME if asked[name]]):
        flag = {"cases": "case", "tags": "tag"}.get(given[0], given[0].replace("_", "-"))
        raise click.UsageError(f"--resume keeps the run as it was planned. Leave out --{flag}.")
    only_failed, is_dry = asked.pop("failed"), asked.pop("dry_run")
    options = run_options(supervised=True, **asked)
    reserve_stdout()
    with showing_interrupted_run():
        if resume:
            return show_finished(resume_run(resume, options))
        found = find_suites(path)
        chosen = chosen_suites(found, options, only_failed=only_failed)
        if is_dry:
            return show_dry_runs([dry_run(*each) for each in chosen], found.is_collection)
        runs = run_suites(chosen, options)
        return show_collection(runs) if found.is_collection else show_finished(next(runs))


@commands.command("merge")
@click.argument("runs", nargs=-1, required=True, metavar="RUN...")
@_sampling_options
def merge_command(runs: tuple[str, ...], **asked: Any) -> int:
    """Join shards, and give the whole run's verdict.

    Each RUN is a shard, or a folder that holds shards. Cases that look worse get extra trials, so
    run this where the suite itself can run.
    """
    from nofluke.cli.run_output import show_verdict, showing_interrupted_run
    from nofluke.commands.merge import merge_runs

    options = run_options(supervised=True, **asked)
    reserve_stdout()
    with showing_interrupted_run():
        return show_verdict(merge_runs(runs, options))


@commands.command("exec", context_settings={"allow_interspersed_args": False})
@click.argument("arguments", nargs=-1, required=True, metavar="-- COMMAND...")
@click.option("--report", type=Path, metavar="PATH", help="The file, folder or glob it writes.")
@click.option("--repeats", type=click.IntRange(1, 10_000), metavar="N", help="Times to run it.")
@click.option(
    "--select",
    metavar="TEMPLATE",
    help="Arguments that make it run one case, with {id}, {name}, {pattern} or {file}. "
    "Lets nofluke run a case again when it looks worse.",
)
@_format_option
@click.option(
    "--timeout",
    type=FiniteRange(0, 1e6, min_open=True),
    metavar="SECONDS",
    help="Stop the command when one invocation takes longer.",
)
@_stored_as_options
@_against_option("Judge against a base commit, in whose checkout the command also runs.")
@baseline_option
@pool_option
@click.option(
    "--setup", is_flag=True, help="COMMAND is an install step: retry it, as [retry] says."
)
@verbose_option
@json_option
def exec_command(arguments: tuple[str, ...], setup: bool, **options: Any) -> int:
    """Repeat another runner, and gate its reports.

    \b
      nofluke exec --repeats 3 --report junit.xml -- pytest --junitxml=junit.xml
      nofluke exec --setup -- npm ci

    The exit code is the verdict. A runner that writes no report is not started again: exit 3.
    """
    if setup:
        return _set_up(arguments, options)
    if options["report"] is None:
        raise click.UsageError("Say with --report PATH where the command writes its results.")
    from nofluke.cli.run_output import show_verdict, showing_interrupted_run
    from nofluke.commands.exec import ExecOptions, execute

    with showing_interrupted_run():
        run = execute(arguments, ExecOptions(keep_stdout=wants_json(), **options), _say)
    return show_verdict(run)


def _set_up(arguments: tuple[str, ...], options: dict[str, Any]) -> int:
    from nofluke.commands.setup_step import run_setup
    from nofluke.lifecycle.project import load_project
    from nofluke.model.summary import EXIT_CODES
    from nofluke.model.words import counted

    timeout = options.pop("timeout")
    if given := [name for name, value in options.items() if value is not None]:
        raise click.UsageError(f"--{given[0]} is for evals, and does not go with --setup.")
    policy = load_project().settings.retry
    result = run_setup(arguments, policy, say=_say, timeout=timeout, keep_stdout=wants_json())
    retries = counted(result.retries, "retry", "retries")
    if result.succeeded:
        text = f"Setup succeeded, with {retries}."
    else:
        text = f"Setup failed, with {retries}. This says nothing about the evals."
    echo_result(result, [text])
    return EXIT_CODES["pass" if result.succeeded else "untrusted"]


def _say(line: str) -> None:
    from nofluke.formats.escape import plain

    click.echo(f"nofluke: {plain(line)}", err=True)


@commands.command("import")
@click.argument("files", nargs=-1, required=True, metavar="FILE...", type=Path)
@_stored_as_options
@_format_option
@verbose_option
@json_option
def import_command(files: tuple[Path, ...], **asked: Any) -> None:
    """Make one run from other tools' results.

    Reads tables (CSV, TSV or JSONL with the columns case, trial and passed), JUnit XML, CTRF,
    Vitest, Inspect, promptfoo, DeepEval, pydantic-evals, Harbor, terminal-bench and lm-eval.
    Several files, or a folder, are repeats or shards of one run.

    Exits 0 once the run is stored. `nofluke gate` gives the verdict.
    """
    from nofluke.cli.run_output import show_run
    from nofluke.commands.import_ import import_results

    show_run(import_results(files, **asked))


@commands.command("sweep")
@path_argument
@click.option(
    "--try",
    "tries",
    multiple=True,
    metavar="KEY=A,B,C",
    help="Values to try for a setting or target.NAME; a glob stands for its files. Several make "
    "a grid, of at most 32 variants.",
)
@click.option(
    "--repeats", type=click.IntRange(1, 1_000_000), help="The most rounds of one trial a case."
)
@_filter_options
@click.option(
    "--resume",
    metavar="[SWEEP]",
    is_flag=False,
    flag_value="latest",
    callback=not_blank,
    help="Go on with this sweep, or the latest. --repeats can add rounds.",
)
@click.option(
    "--html", type=click.Path(path_type=Path, dir_okay=False), help="Where to write the page."
)
@set_option
@_cap_options
@json_option
def sweep_command(
    path: Path, tries: tuple[str, ...], resume: str | None, html: Path | None, **asked: Any
) -> int:
    """Choose among prompts, models or settings, dropping those that fall clearly behind.

    Exits 0 with an answer, which may be that there is no winner, and 3 where it stopped short.
    """
    from nofluke.cli.run_output import search_exit_code
    from nofluke.commands.sweep import resume_sweep, start_sweep
    from nofluke.report.sweep import sweep_lines, sweep_on_stderr

    if resume and (tries or asked["cases"] or asked["tags"]):
        raise click.UsageError("--resume keeps the grid. Leave out --try, --case and --tag.")
    if not (resume or tries):
        raise click.UsageError("Say what to try, as in --try model=small,large.")
    options = run_options(supervised=True, **asked)
    reserve_stdout()
    if resume:
        sweep, interrupted = resume_sweep(resume, options, sweep_on_stderr, html)
    else:
        sweep, interrupted = start_sweep(path, tries, options, sweep_on_stderr, html)
    echo_result(sweep, sweep_lines(sweep))
    return search_exit_code(interrupted, sweep.has_answer)


@commands.command("bisect")
@click.argument("case")
@path_argument
@click.option("--good", metavar="REF", callback=not_blank, help="A commit from before the fall.")
@click.option("--bad", metavar="REF", callback=not_blank, help="A commit from after it.")
@set_option
@_cap_options
@json_option
def bisect_command(case: str, path: Path, good: str | None, bad: str | None, **asked: Any) -> int:
    """Find the commit at which a case's pass rate fell.

    CASE is a case of the suite at PATH, or a pytest node id. The range is by default what history
    knows, and --max-trials is 300. Run it again to go on after a stop. Exits 0 with a culprit,
    and 3 without.
    """
    from nofluke.cli.run_output import search_exit_code
    from nofluke.commands.bisect.search import bisect_case
    from nofluke.report.bisect import bisect_lines, progress_lines
    from nofluke.stats.culprit import DEFAULT_TRIALS

    if asked["max_trials"] is None:
        asked["max_trials"] = DEFAULT_TRIALS
    options = run_options(**asked)
    reserve_stdout()
    watch = progress_lines(sys.stderr.write)
    found, interrupted = bisect_case(path, case, good, bad, options, watch)
    echo_result(found, bisect_lines(found))
    return search_exit_code(interrupted, bool(found.culprit))
