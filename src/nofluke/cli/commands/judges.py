"""The commands that grade stored outputs and check the judge: regrade, label and calibrate."""

from pathlib import Path

import click

from nofluke.cli.options import not_blank, run_options, set_option
from nofluke.cli.output import echo_result, json_option

commands = click.Group()

_run_argument = click.argument("run", required=False, callback=not_blank)


@commands.command("regrade")
@_run_argument
@click.option("--label", callback=not_blank, help="A name for the result.")
@set_option
@json_option
def regrade_command(run: str | None, label: str | None, assignments: tuple[str, ...]) -> int:
    """Grade a stored run's outputs by today's checks and judge. No target is called.

    RUN is a run folder, an id or a label; by default, the latest run. The result is never a
    baseline. Exits 0 whatever moved, and 3 if grading stopped or gave no result.
    """
    from nofluke.commands.regrade import regrade_run
    from nofluke.model.summary import EXIT_CODES
    from nofluke.report.regrade import regrade_lines

    found = regrade_run(run, run_options(assignments, label=label))
    echo_result(found, regrade_lines(found))
    return EXIT_CODES["untrusted"] if found.stopped or found.errors == found.trials else 0


@commands.command("label")
@_run_argument
@click.option(
    "--count", type=click.IntRange(1), default=100, show_default=True, help="How many outputs."
)
@click.option(
    "--out",
    type=click.Path(path_type=Path, dir_okay=False),
    default="labels.html",
    show_default=True,
    help="A .csv sheet, or one .html page that works offline.",
)
@json_option
def label_command(run: str | None, count: int, out: Path) -> None:
    """Sample a run's judged outputs, for you to label without seeing the judge's verdicts.

    RUN is a run folder, an id or a label; by default, the latest run.
    """
    from nofluke.commands.label import write_sheet
    from nofluke.report.calibrate import sheet_lines

    sheet = write_sheet(run, count, out)
    echo_result(sheet, sheet_lines(sheet.file, sheet.count, sheet.judged, sheet.run_id))


@commands.command("calibrate")
@click.argument("file", type=click.Path(path_type=Path, exists=True, dir_okay=False))
@click.option(
    "--try",
    "tries",
    multiple=True,
    metavar="KEY=A,B",
    help="Set judges side by side. KEY is rubric, a key of [judge] such as model, or a setting.",
)
@click.option(
    "--suite",
    type=click.Path(path_type=Path),
    default=".",
    help="The suite whose judge grades your own table. A sheet names its run's.",
)
@set_option
@json_option
def calibrate_command(
    file: Path, tries: tuple[str, ...], suite: Path, assignments: tuple[str, ...]
) -> int:
    """Say how well the judge agrees with your labels, and correct the pass rate by them.

    FILE is a sheet from `nofluke label`, or any table with the column `label` and either `output`
    or `judge`, which holds verdicts already given. Exits 3 if the judge gave no verdict.
    """
    from nofluke.commands.calibrate.check import calibrate
    from nofluke.model.summary import EXIT_CODES
    from nofluke.report.calibrate import calibration_lines

    found = calibrate(file, tries, suite, run_options(assignments))
    echo_result(found, calibration_lines(found))
    return 0 if found.labelled else EXIT_CODES["untrusted"]
