from pathlib import Path
from typing import Any

import click

from nofluke.cli.options import echo_json, json_option, not_blank
from nofluke.cli.sampling import cap_options, filter_options, reserve_stdout, set_option


@click.command("sweep")
@click.argument("path", type=click.Path(path_type=Path), default=".")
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
@filter_options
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
@cap_options
@json_option
def command(
    path: Path,
    tries: tuple[str, ...],
    resume: str | None,
    html: Path | None,
    assignments: tuple[str, ...],
    as_json: bool,
    **asked: Any,
) -> int:
    """Choose among prompts, models or settings, dropping those that fall clearly behind.

    Exits 0 with an answer, which may be that there is no winner, and 3 where it stopped short.
    """
    from nofluke.cli import INTERRUPTED
    from nofluke.cli.output import echo_lines
    from nofluke.commands.sweep.sweeping import resume_sweep, start_sweep
    from nofluke.lifecycle.options import RunOptions
    from nofluke.model.summary import EXIT_CODES
    from nofluke.report.sweep import sweep_lines
    from nofluke.report.sweep_progress import sweep_on_stderr
    from nofluke.suite.loading import parse_overrides

    if resume and (tries or asked["cases"] or asked["tags"]):
        raise click.UsageError("--resume keeps the grid. Leave out --try, --case and --tag.")
    if not (resume or tries):
        raise click.UsageError("Say what to try, as in --try model=small,large.")
    options = RunOptions(overrides=parse_overrides(assignments), supervised=True, **asked)
    stdout = reserve_stdout()
    if resume:
        sweep, interrupted = resume_sweep(resume, options, sweep_on_stderr, html)
    else:
        sweep, interrupted = start_sweep(path, tries, options, sweep_on_stderr, html)
    if as_json:
        echo_json(sweep, stdout)
    else:
        echo_lines(sweep_lines(sweep), stdout)
    return INTERRUPTED if interrupted else 0 if sweep.has_answer else EXIT_CODES["untrusted"]
