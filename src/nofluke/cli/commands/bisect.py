import sys
from pathlib import Path

import click

from nofluke.cli.options import echo_json, json_option, not_blank
from nofluke.cli.sampling import cap_options, reserve_stdout, set_option


@click.command("bisect")
@click.argument("case")
@click.argument("path", type=click.Path(path_type=Path), default=".")
@click.option("--good", metavar="REF", callback=not_blank, help="A commit from before the fall.")
@click.option("--bad", metavar="REF", callback=not_blank, help="A commit from after it.")
@set_option
@cap_options
@json_option
def command(
    case: str,
    path: Path,
    good: str | None,
    bad: str | None,
    assignments: tuple[str, ...],
    max_trials: int | None,
    max_cost: float | None,
    as_json: bool,
) -> int:
    """Find the commit at which a case's pass rate fell.

    CASE is a case of the suite at PATH, or a pytest node id. The range is by default what history
    knows, and --max-trials is 300. Run it again to go on after a stop. Exits 0 with a culprit,
    and 3 without.
    """
    from nofluke.cli import INTERRUPTED
    from nofluke.cli.output import echo_lines
    from nofluke.commands.bisect.bisecting import bisect_case
    from nofluke.lifecycle.options import RunOptions
    from nofluke.model.summary import EXIT_CODES
    from nofluke.report.bisect import bisect_lines, progress_lines
    from nofluke.stats.culprit import DEFAULT_TRIALS
    from nofluke.suite.loading import parse_overrides

    options = RunOptions(
        overrides=parse_overrides(assignments),
        max_trials=DEFAULT_TRIALS if max_trials is None else max_trials,
        max_cost=max_cost,
    )
    stdout = reserve_stdout()
    watch = progress_lines(sys.stderr.write)
    found, interrupted = bisect_case(path, case, good, bad, options, watch)
    if as_json:
        echo_json(found, stdout)
    else:
        echo_lines(bisect_lines(found), stdout)
    return INTERRUPTED if interrupted else 0 if found.culprit else EXIT_CODES["untrusted"]
