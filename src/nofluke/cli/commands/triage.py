import sys
from pathlib import Path

import click

from nofluke.cli.options import echo_json, json_option

_UNTRUSTED = 3


@click.command("triage")
@click.argument("words", nargs=-1, metavar='[OWNER/REPO | "REQUEST"]')
@click.option("--window-days", type=int, metavar="N", help="How far back to look. [default: 30]")
@click.option("--threshold", metavar="RATE", help="A job under it is clean. [default: 0.10]")
@click.option("--branch", metavar="NAME", help="'*' for all. [default: the default branch]")
@click.option("--include", multiple=True, metavar="GLOB", help="Audit only these jobs.")
@click.option("--exclude", multiple=True, metavar="GLOB", help="Leave these jobs out.")
@click.option("--scope-only", is_flag=True, help="Print the resolved scope, with no network.")
@click.option(
    "--from",
    "saved",
    multiple=True,
    type=click.Path(path_type=Path),
    help="Read saved JSON, a folder of it, or a table of counts, with no network.",
)
@click.option(
    "--markdown",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Also write the report as Markdown; - prints it instead.",
)
@json_option
def command(
    words: tuple[str, ...],
    window_days: int | None,
    threshold: str | None,
    branch: str | None,
    include: tuple[str, ...],
    exclude: tuple[str, ...],
    scope_only: bool,
    saved: tuple[Path, ...],
    markdown: Path | None,
    as_json: bool,
) -> int:
    """Tell flaky GitHub Actions jobs from broken ones. Read-only.

    Name a repository, or ask in plain words: "audit acme/widgets, 60-day window, flag anything
    failing more than 20% of the time".

    Exits 0 whatever it finds, and 3 if the history was empty or could not all be read.
    """
    from nofluke.audit.triage.render import as_markdown, print_blocks
    from nofluke.audit.triage.scope import Flags
    from nofluke.audit.triage.wording import audit_blocks, scope_blocks
    from nofluke.commands.audit.triage import require_repository, resolve_scope, triage
    from nofluke.formats.writes import write_atomically

    prints_markdown = markdown == Path("-")
    if prints_markdown and as_json:
        raise click.UsageError("--json and --markdown - both need stdout. Give --markdown a file.")
    flags = Flags(window_days, threshold, branch, include, exclude)
    can_ask = sys.stdin.isatty() and sys.stderr.isatty() and not saved
    resolved = resolve_scope(" ".join(words), flags, _ask if can_ask else None)
    if resolved.question and not saved:
        if as_json:
            echo_json(resolved)
        require_repository(resolved)
    audit = None if scope_only else triage(resolved, saved)
    blocks = list(audit_blocks(audit) if audit else scope_blocks(resolved))
    if as_json:
        echo_json(audit or resolved)
    elif prints_markdown:
        click.echo(as_markdown(blocks), nl=False)
    else:
        print_blocks(blocks)
    if markdown and not prints_markdown:
        write_atomically(markdown, as_markdown(blocks).encode())
    return 0 if audit is None or audit.is_trusted else _UNTRUSTED


def _ask(question: str) -> str:
    click.echo(f"{question}\nOWNER/REPO: ", err=True, nl=False)
    return sys.stdin.readline()
