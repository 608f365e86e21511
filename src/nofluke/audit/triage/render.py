"""Show an audit's blocks in a terminal or as Markdown. Every name in them is untrusted text."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from nofluke.audit.triage.wording import Block
from nofluke.formats.escape import markdown, plain

if TYPE_CHECKING:
    from nofluke.audit.triage.collect import Watcher

_STYLES = {"heading": "bold underline", "warning": "yellow"}


def print_blocks(blocks: Iterable[Block]) -> None:
    from rich.console import Console
    from rich.text import Text

    console = Console(soft_wrap=True)
    for index, block in enumerate(blocks):
        if index and block.kind == "heading":
            console.print()
        indent = "" if block.kind == "heading" else "  "
        style = _STYLES.get(block.kind, "bold" if block.lines else "")
        console.print(Text.assemble(indent, (plain(block.text), style)))
        for line in block.lines:
            console.print(Text(f"    {plain(line)}"))


def as_markdown(blocks: Iterable[Block]) -> str:
    page, previous = "# Flaky job triage\n", ""
    for block in blocks:
        page += "" if block.kind == previous == "item" else "\n"
        page += _markdown_of(block) + "\n"
        previous = block.kind
    return page


def _markdown_of(block: Block) -> str:
    text = markdown(block.text).strip()
    match block.kind:
        case "heading":
            return f"## {text}"
        case "warning":
            return f"> {text}"
        case "commands":
            return "\n".join([f"**{text}**", "", "```sh", *block.lines, "```"])
        case "item" if block.lines:
            return "\n".join([f"- **{text}**", *(f"  - {markdown(line)}" for line in block.lines)])
        case "item":
            return f"- {text}"
        case _:
            return text


@contextmanager
def progress_bar() -> Iterator["Watcher"]:
    """On stderr, and drawn only on a terminal."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress
    from rich.text import Text

    from nofluke.audit.triage.collect import Watcher

    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("Fetching runs", total=None)
        yield Watcher(
            progress=lambda done, total: bar.update(task, completed=done, total=total),
            say=lambda message: console.print(Text(message)),
        )
