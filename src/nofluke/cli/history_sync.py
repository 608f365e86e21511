"""`nofluke history pull`, `push` and `add`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from nofluke.cli.options import echo_json, json_option

if TYPE_CHECKING:
    from nofluke.commands.history.sharing import Shared

_folder_argument = click.argument(
    "folder", type=click.Path(path_type=Path, exists=True, file_okay=False), default="."
)
_remote_option = click.option(
    "--remote", default="origin", show_default=True, help="The git remote that has the branch."
)


@click.command("pull")
@_folder_argument
@_remote_option
@json_option
def pull(folder: Path, remote: str, as_json: bool) -> None:
    """Fetch the run summaries on the history branch.

    FOLDER has the configuration with [history]; by default, the working folder.
    """
    from nofluke.commands.history.sharing import pull_history

    _show(pull_history(folder, remote), as_json)


@click.command("push")
@_folder_argument
@_remote_option
@json_option
def push(folder: Path, remote: str, as_json: bool) -> None:
    """Add the run summaries stored here to the history branch. Never model outputs.

    FOLDER has the configuration with [history]; by default, the working folder.
    """
    from nofluke.commands.history.sharing import push_history

    _show(push_history(folder, remote), as_json)


@click.command("add")
@click.argument("paths", nargs=-1, required=True, type=Path, metavar="PATH...")
@json_option
def add(paths: tuple[Path, ...], as_json: bool) -> None:
    """Add runs from elsewhere: run folders, folders of them, or artifacts' zip files."""
    from nofluke.commands.history.sharing import add_history

    _show(add_history(paths), as_json)


def _show(shared: "Shared", as_json: bool) -> None:
    from nofluke.formats.escape import plain
    from nofluke.hosts.publish import publish_warnings

    if as_json:
        echo_json(shared.transfer)
    else:
        click.echo(plain(shared.message))
    plainly = [f"warning: {plain(text)}" for text in shared.warnings]
    for line in publish_warnings(shared.warnings) or plainly:
        click.echo(line, err=True)


SUBCOMMANDS = (pull, push, add)
