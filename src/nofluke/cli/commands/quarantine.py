from pathlib import Path

import click

from nofluke.cli.options import echo_json, json_option

_path_argument = click.argument("path", default=".", type=click.Path(path_type=Path))


@click.group("quarantine")
def command() -> None:
    """Leave a case out of the pass rate while its label or fixture is repaired.

    PATH is a suite, a folder of suites, or a project with quarantine.toml; by default, the
    working folder.
    """


@command.command()
@click.argument("case", metavar="ID")
@_path_argument
@click.option("--owner", help="Who will repair the case.")
@click.option("--kind", metavar="KIND", help="wrong_label, broken_fixture or policy_change.")
@click.option("--reason", help="What is wrong with the case, and where its repair is.")
@click.option(
    "--until", metavar="DATE", help="The last day; by default, [quarantine] days from now."
)
@json_option
def add(case: str, path: Path, as_json: bool, **given: str | None) -> None:
    """Quarantine a case, or renew its entry."""
    from nofluke.commands.quarantine.changes import Request, add_entry
    from nofluke.report.quarantine import change_lines

    change = add_entry(case, path, Request(**given))
    if as_json:
        echo_json(change)
    else:
        click.echo("\n".join(change_lines(change)))


@command.command()
@click.argument("case", metavar="ID")
@_path_argument
@json_option
def release(case: str, path: Path, as_json: bool) -> None:
    """Remove a case's entry, so that it counts again."""
    from nofluke.commands.quarantine.changes import release_entry
    from nofluke.report.quarantine import change_lines

    change = release_entry(case, path)
    if as_json:
        echo_json(change)
    else:
        click.echo("\n".join(change_lines(change)))


@command.command("list")
@_path_argument
@json_option
def list_(path: Path, as_json: bool) -> None:
    """Show the entries, their owners and ages, and the caps used."""
    _review(path, as_json, is_check=False)


@command.command()
@_path_argument
@json_option
def check(path: Path, as_json: bool) -> int:
    """Apply every quarantine rule, with no call to a model.

    Exits 2 for an entry that is refused, and 3 for a crossed cap or coverage floor.
    """
    return _review(path, as_json, is_check=True)


def _review(path: Path, as_json: bool, *, is_check: bool) -> int:
    from nofluke.commands.quarantine.review import review_quarantine
    from nofluke.model.summary import EXIT_CODES
    from nofluke.report.quarantine import review_lines

    review = review_quarantine(path, refuse=is_check)
    if as_json:
        echo_json(review)
    else:
        click.echo("\n".join(review_lines(review, with_entries=not is_check)))
    return EXIT_CODES["untrusted" if any(suite.reasons for suite in review.suites) else "pass"]
