from pathlib import Path

import click

from nofluke.cli.options import echo_json, json_option


@click.command("lint")
@click.argument("paths", nargs=-1, type=click.Path(path_type=Path))
@json_option
def command(paths: tuple[Path, ...], as_json: bool) -> int:
    """Find retry policies that hide regressions.

    Reads workflows, composite actions, pytest configuration and markers, and Vitest configuration
    under PATHS, or under the working folder. Exits 1 on findings.
    """
    from nofluke.audit.lint.render import lint_text
    from nofluke.commands.audit.lint import lint

    report = lint(paths)
    if as_json:
        echo_json(report)
    else:
        click.echo(lint_text(report))
    return 1 if report.findings else 0
