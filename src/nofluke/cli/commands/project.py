"""The commands that look after a project and its CI: init, quarantine, comment, lint and triage."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from nofluke.cli.options import not_blank, path_argument
from nofluke.cli.output import echo_json, echo_result, json_option, wants_json
from nofluke.hosts.registry import HOSTS

commands = click.Group()


_TARGETS = ("function", "command", "model", "pytest")
_ANY_HOST = " or ".join(f"--{name}" for name in HOSTS)

_MOST_TELLING_FIRST = ("created", "updated", "skipped")


def _host_options(command: Callable[..., None]) -> Callable[..., None]:
    for name, files in reversed(HOSTS.items()):
        text = f"Write {files} for the evals in FOLDER."
        command = click.option(f"--{name}", is_flag=True, help=text)(command)
    return command


@commands.command("init")
@click.argument("folder", type=click.Path(path_type=Path, file_okay=False), default=".")
@click.option(
    "--function",
    metavar="MODULE:NAME",
    callback=not_blank,
    help="Test this Python function, such as app.agent:answer.",
)
@click.option(
    "--command",
    metavar="TEXT",
    callback=not_blank,
    help="Test this command. It reads a case on stdin, and prints its answer.",
)
@click.option(
    "--model",
    metavar="[PROVIDER:]NAME",
    callback=not_blank,
    help="Test this model. PROVIDER is openai, for any server with that API, or anthropic.",
)
@click.option("--base-url", metavar="URL", callback=not_blank, help="With --model: its server.")
@click.option(
    "--system",
    type=click.Path(path_type=Path, exists=True, dir_okay=False),
    help="With --model: the system prompt's file.",
)
@click.option(
    "--cases",
    type=click.Path(path_type=Path, exists=True),
    help="Use this file of cases. Another tool's, or a plain table, is converted.",
)
@click.option(
    "--pytest",
    type=click.Path(path_type=Path, exists=True, file_okay=False),
    help="Use the pytest tests in this folder as the cases.",
)
@click.option("--vitest", is_flag=True, help="Write a Vitest reporter instead.")
@_host_options
@click.option(
    "--source",
    metavar="URL[@REF]",
    help=f"With {_ANY_HOST}: where CI gets nofluke. By default, where this copy came from.",
)
def init_command(folder: Path, vitest: bool, source: str | None, **given: Any) -> None:
    """Write a suite that runs: a starter, or one for code and cases that you have."""
    from nofluke.commands.init.convert import convert_cases
    from nofluke.commands.init.starter import (
        ExistingParts,
        conversion_remarks,
        write_starter,
        write_vitest_reporter,
    )
    from nofluke.formats.escape import plain, visible_lines
    from nofluke.formats.mask import masked
    from nofluke.formats.text import shown

    hosts = [name for name in HOSTS if given.pop(name)]
    if len(hosts) + vitest > 1:
        *others, last = (f"--{name}" for name in ("vitest", *HOSTS))
        raise click.UsageError(f"Run {', '.join(others)} and {last} one after the other.")
    if source and not hosts:
        raise click.UsageError(f"--source goes only with {_ANY_HOST}.")
    _refuse_mixtures([name for name, value in given.items() if value], folder, vitest)
    existing = ExistingParts(**given)
    if existing.cases:
        existing = existing._replace(conversion=convert_cases(existing.cases))
    if hosts:
        from nofluke.commands.init.ci import write_ci_files

        written, next_steps = write_ci_files(hosts[0], folder, source, existing)
    elif vitest:
        written, next_steps = write_vitest_reporter(folder)
    else:
        written, next_steps = write_starter(folder, existing)
    for path in written:
        click.echo(plain(f"Wrote {shown(path)}"))
    for remark in conversion_remarks(existing):
        click.echo(visible_lines(masked(remark)))
    click.echo(visible_lines(next_steps))


def _refuse_mixtures(given: list[str], folder: Path, vitest: bool) -> None:
    if len(targets := [f"--{name}" for name in _TARGETS if name in given]) > 1:
        raise click.UsageError(f"A suite tests one thing. Choose between {' and '.join(targets)}.")
    if vitest and given:
        raise click.UsageError("--vitest writes no suite, so it takes no other option.")
    if "model" not in given and {"base_url", "system"}.intersection(given):
        raise click.UsageError("--base-url and --system go only with --model.")
    if "pytest" in given and ("cases" in given or folder != Path()):
        raise click.UsageError("--pytest names both the cases and their folder. Give it alone.")


@commands.group("quarantine")
def quarantine() -> None:
    """Leave a case out of the pass rate while its label or fixture is repaired.

    PATH is a suite, a folder of suites, or a project with quarantine.toml; by default, the
    working folder.
    """


@quarantine.command()
@click.argument("case", metavar="ID")
@path_argument
@click.option("--owner", help="Who will repair the case.")
@click.option("--kind", metavar="KIND", help="wrong_label, broken_fixture or policy_change.")
@click.option("--reason", help="What is wrong with the case, and where its repair is.")
@click.option(
    "--until", metavar="DATE", help="The last day; by default, [quarantine] days from now."
)
@json_option
def add(case: str, path: Path, **given: str | None) -> None:
    """Quarantine a case, or renew its entry."""
    from nofluke.commands.quarantine import EntryRequest, add_entry
    from nofluke.report.quarantine import change_lines

    change = add_entry(case, path, EntryRequest(**given))
    echo_result(change, change_lines(change))


@quarantine.command()
@click.argument("case", metavar="ID")
@path_argument
@json_option
def release(case: str, path: Path) -> None:
    """Remove a case's entry, so that it counts again."""
    from nofluke.commands.quarantine import release_entry
    from nofluke.report.quarantine import change_lines

    change = release_entry(case, path)
    echo_result(change, change_lines(change))


@quarantine.command("list")
@path_argument
@json_option
def list_(path: Path) -> None:
    """Show the entries, their owners and ages, and the caps used."""
    _review(path, is_check=False)


@quarantine.command()
@path_argument
@json_option
def check(path: Path) -> int:
    """Apply every quarantine rule, with no call to a model.

    Exits 2 for an entry that is refused, and 3 for a crossed cap or coverage floor.
    """
    return _review(path, is_check=True)


def _review(path: Path, *, is_check: bool) -> int:
    from nofluke.commands.quarantine import review_quarantine
    from nofluke.model.summary import EXIT_CODES
    from nofluke.report.quarantine import review_lines

    review = review_quarantine(path, refuse=is_check)
    echo_result(review, review_lines(review, with_entries=not is_check))
    return EXIT_CODES["untrusted" if any(suite.reasons for suite in review.suites) else "pass"]


@commands.command("comment")
@click.argument("names", nargs=-1, metavar="[RUN]...")
@click.option("--always", is_flag=True, help="Also comment on a green run with nothing to tell.")
@click.option("--job", metavar="NAME", help="Keep this job's comment apart from other jobs'.")
@click.option("--author", metavar="LOGIN", help="Who the token writes as, if it is a GitHub App's.")
@click.option(
    "--pr", "number", type=click.IntRange(1), metavar="N", help="By default, the job's own request."
)
@click.option("--print", "only_print", is_flag=True, help="Print the comment, and post nothing.")
@json_option
def comment_command(
    names: tuple[str, ...],
    always: bool,
    job: str | None,
    author: str | None,
    number: int | None,
    only_print: bool,
) -> None:
    """Keep a suite's verdict up to date in a pull or merge request.

    By default RUN is this job's latest run of each suite. The token is GH_TOKEN or GITHUB_TOKEN,
    and on GitLab NOFLUKE_GITLAB_TOKEN or GITLAB_TOKEN. It exits 0 even where it cannot post.
    """
    from nofluke.commands.comment import CommentOptions, comment, runs_to_tell
    from nofluke.formats.escape import plain
    from nofluke.report.comment import comment_text

    if only_print and wants_json():
        raise click.UsageError("Give --print or --json, not both.")
    runs = runs_to_tell(names)
    if only_print:
        click.echo("\n".join(comment_text(run, job=job) for run in runs), nl=False)
        return
    options = CommentOptions(always, job or None, author or None, number)
    posted = comment(runs, options, lambda text: click.echo(plain(text), err=True))
    if wants_json():
        first = min(posted, key=lambda one: _MOST_TELLING_FIRST.index(one.action))
        echo_json({"action": first.action, "url": first.url, "comments": posted})
    for one in posted:
        said = (
            f"{one.action.capitalize()} the comment for {one.suite}. {one.reason or one.url or ''}"
        )
        click.echo(plain(said.rstrip()), err=wants_json())


@commands.command("lint")
@click.argument("paths", nargs=-1, type=click.Path(path_type=Path))
@json_option
def lint_command(paths: tuple[Path, ...]) -> int:
    """Find retry policies that hide regressions.

    Reads workflows, composite actions, pytest configuration and markers, and Vitest configuration
    under PATHS, or under the working folder. Exits 1 on findings.
    """
    from nofluke.audit.lint.project import lint, lint_text

    report = lint(paths)
    echo_result(report, [lint_text(report)])
    return 1 if report.findings else 0


@commands.command("triage")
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
def triage_command(
    words: tuple[str, ...],
    scope_only: bool,
    saved: tuple[Path, ...],
    markdown: Path | None,
    **flags: Any,
) -> int:
    """Tell flaky GitHub Actions jobs from broken ones. Read-only.

    Name a repository, or ask in plain words: "audit acme/widgets, 60-day window, flag anything
    failing more than 20% of the time".

    Exits 0 whatever it finds, and 3 if the history was empty or could not all be read.
    """
    from nofluke.audit.triage.report import as_markdown, audit_blocks, print_blocks, scope_blocks
    from nofluke.commands.triage import require_repository, resolve_scope, triage
    from nofluke.formats.writes import write_atomically
    from nofluke.model.summary import EXIT_CODES

    prints_markdown = markdown == Path("-")
    if prints_markdown and wants_json():
        raise click.UsageError("--json and --markdown - both need stdout. Give --markdown a file.")
    can_ask = sys.stdin.isatty() and sys.stderr.isatty() and not saved
    resolved = resolve_scope(" ".join(words), flags, _ask if can_ask else None)
    if resolved.question and not saved:
        if wants_json():
            echo_json(resolved)
        require_repository(resolved)
    audit = None if scope_only else triage(resolved, saved)
    blocks = list(audit_blocks(audit) if audit else scope_blocks(resolved))
    if wants_json():
        echo_json(audit or resolved)
    elif prints_markdown:
        click.echo(as_markdown(blocks), nl=False)
    else:
        print_blocks(blocks)
    if markdown and not prints_markdown:
        write_atomically(markdown, as_markdown(blocks).encode())
    return EXIT_CODES["pass" if audit is None or audit.is_trusted else "untrusted"]


def _ask(question: str) -> str:
    click.echo(f"{question}\nOWNER/REPO: ", err=True, nl=False)
    return sys.stdin.readline()
