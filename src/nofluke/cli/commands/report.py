from pathlib import Path
from typing import TYPE_CHECKING

import click

from nofluke.cli.options import echo_json, json_option

if TYPE_CHECKING:
    from nofluke.commands.history.reporting import Kind

_STDOUT = Path("-")
_FILE = click.Path(path_type=Path, dir_okay=False, allow_dash=True)


@click.command("report")
@click.argument("run", required=False)
@click.option("--html", type=_FILE, help="One page that works offline, with every trial.")
@click.option("--markdown", type=_FILE, help="What the step summary shows.")
@click.option("--junit", type=_FILE, help="JUnit XML, for a CI system's test tab.")
@click.option("--baseline", metavar="RUN", help="Add a comparison with this run.")
@click.option("--weekly", is_flag=True, help="The weekly digest instead; RUN is then a folder.")
@json_option
def command(
    run: str | None,
    html: Path | None,
    markdown: Path | None,
    junit: Path | None,
    baseline: str | None,
    weekly: bool,
    as_json: bool,
) -> None:
    """Write reports of a stored run. Exits 0 whatever the verdict.

    RUN is a run folder, an id or a label; by default, the latest run. A FILE of - is stdout.
    With no FILE, the Markdown is printed.
    """
    given: dict[Kind, Path | None] = {"html": html, "markdown": markdown, "junit": junit}
    files = {kind: path for kind, path in given.items() if path is not None}
    if as_json and _STDOUT in files.values():
        raise click.UsageError("--json has stdout to itself. Name a file instead of -.")
    if weekly and (html or junit or baseline):
        raise click.UsageError("--weekly goes only with --markdown and --json.")
    files = files or ({} if as_json else {"markdown": _STDOUT})
    if weekly:
        _weekly(run, files.get("markdown"), as_json)
    else:
        _one_run(run, baseline, files, as_json)


def _one_run(
    run_name: str | None, baseline: str | None, files: "dict[Kind, Path]", as_json: bool
) -> None:
    from nofluke.commands.history.reporting import check_destinations, open_report, render

    check_destinations(files)
    view = open_report(run_name, baseline)
    for kind, path in files.items():
        _write(path, render(view, kind), quietly=as_json or _STDOUT in files.values())
    if as_json:
        paths = {kind: str(path) for kind, path in files.items()}
        echo_json({"files": paths, "run": view.run, "comparison": view.comparison})


def _weekly(folder: str | None, file: Path | None, as_json: bool) -> None:
    from nofluke.commands.history.weekly import weekly_report
    from nofluke.report.weekly import weekly_markdown

    digest = weekly_report(Path(folder) if folder else None)
    if file:
        _write(file, weekly_markdown(digest).encode(), quietly=as_json)
    if as_json:
        echo_json(digest)


def _write(path: Path, data: bytes, *, quietly: bool) -> None:
    from nofluke.formats.escape import plain
    from nofluke.formats.writes import write_atomically

    if path == _STDOUT:
        click.echo(data, nl=False)
        return
    write_atomically(path, data)
    if not quietly:
        click.echo(plain(f"Wrote {path}"))
