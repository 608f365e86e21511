"""The commands that read stored runs: gate, show, report, compare, accept, advise and history."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from nofluke.cli.options import FiniteRange, baseline_option, not_blank, pool_option
from nofluke.cli.output import echo_json, echo_result, json_option, verbose_option, wants_json

if TYPE_CHECKING:
    from nofluke.commands.history_sync import SyncResult
    from nofluke.commands.report import Kind

commands = click.Group()


_STDOUT = Path("-")
_FILE = click.Path(path_type=Path, dir_okay=False, allow_dash=True)

_folder_argument = click.argument(
    "folder", type=click.Path(path_type=Path, exists=True, file_okay=False), default="."
)
_remote_option = click.option(
    "--remote", default="origin", show_default=True, help="The git remote that has the branch."
)


@commands.command("gate")
@click.argument("run", required=False)
@baseline_option
@click.option(
    "--min-pass-rate", type=FiniteRange(0, 1), help="Fail under this pass rate; 0 only measures."
)
@click.option(
    "--max-error-share", type=FiniteRange(0, 1), help="The share of trials that may error."
)
@click.option(
    "--errors",
    type=click.Choice(["ungraded", "fail"]),
    help="fail scores errors as failures, as leaderboards do.",
)
@pool_option
@verbose_option
@json_option
def gate_command(run: str | None, **asked: Any) -> int:
    """Give the verdict and exit code for a stored run.

    RUN is a run folder, an id or a label; by default, the latest run.
    """
    from nofluke.cli.run_output import show_verdict
    from nofluke.commands.gate import gate_run

    return show_verdict(gate_run(run, **asked))


@commands.command("show")
@click.argument("case", callback=not_blank)
@click.argument("run", required=False, callback=not_blank)
@click.option("--trial", metavar="N", help="One trial in full. b1 is the base commit's first.")
@click.option("--all", "every", is_flag=True, help="Every trial in full.")
@click.option("--baseline", metavar="RUN", help="Set this run's answer beside it.")
@json_option
def show_command(
    case: str, run: str | None, trial: str | None, every: bool, baseline: str | None
) -> None:
    """Show why a case failed: its input, answers and steps.

    RUN is a run folder, an id or a label; by default, the latest run that has the case.
    """
    from nofluke.commands.show import chosen_trial, study_case
    from nofluke.report.show import case_json, case_lines, trial_lines

    study = study_case(case, run, baseline)
    trials = study.trials if trial is None else [chosen_trial(study, trial)]
    if wants_json():
        echo_json(case_json(study, trials))
    else:
        lines = trial_lines(study, trials) if trial or every else case_lines(study, run)
        click.echo("\n".join(lines).rstrip())


@commands.command("report")
@click.argument("run", required=False)
@click.option("--html", type=_FILE, help="One page that works offline, with every trial.")
@click.option("--markdown", type=_FILE, help="What the step summary shows.")
@click.option("--junit", type=_FILE, help="JUnit XML, for a CI system's test tab.")
@click.option("--baseline", metavar="RUN", help="Add a comparison with this run.")
@click.option("--weekly", is_flag=True, help="The weekly digest instead; RUN is then a folder.")
@json_option
def report_command(run: str | None, baseline: str | None, weekly: bool, **given: Any) -> None:
    """Write reports of a stored run. Exits 0 whatever the verdict.

    RUN is a run folder, an id or a label; by default, the latest run. A FILE of - is stdout.
    With no FILE, the Markdown is printed.
    """
    from nofluke.commands.report import check_destinations, open_report, render, weekly_report
    from nofluke.report.weekly import weekly_markdown

    kinds: tuple[Kind, ...] = ("html", "markdown", "junit")
    files = {kind: given[kind] for kind in kinds if given[kind] is not None}
    if wants_json() and _STDOUT in files.values():
        raise click.UsageError("--json has stdout to itself. Name a file instead of -.")
    if weekly and ("html" in files or "junit" in files or baseline):
        raise click.UsageError("--weekly goes only with --markdown and --json.")
    if not (files or wants_json()):
        files = {"markdown": _STDOUT}
    quietly = wants_json() or _STDOUT in files.values()
    if weekly:
        digest = weekly_report(Path(run) if run else None)
        if files:
            _write_report(files["markdown"], weekly_markdown(digest).encode(), quietly=quietly)
        if wants_json():
            echo_json(digest)
        return
    check_destinations(files)
    view = open_report(run, baseline)
    for kind, path in files.items():
        _write_report(path, render(view, kind), quietly=quietly)
    if wants_json():
        paths = {kind: str(path) for kind, path in files.items()}
        echo_json({"files": paths, "run": view.run, "comparison": view.comparison})


def _write_report(path: Path, data: bytes, *, quietly: bool) -> None:
    from nofluke.formats.escape import plain
    from nofluke.formats.writes import write_atomically

    if path == _STDOUT:
        click.echo(data, nl=False)
        return
    write_atomically(path, data)
    if not quietly:
        click.echo(plain(f"Wrote {path}"))


@commands.command("compare")
@click.argument("a")
@click.argument("b")
@click.option("--vary", type=click.Choice(["code"]), help="The code is the thing under test.")
@click.option("--html", type=_FILE, help="Also write a page with both runs' answers side by side.")
@json_option
def compare_command(a: str, b: str, vary: str | None, html: Path | None) -> None:
    """Show B minus A, and whether that is more than noise.

    A and B are each a run folder, an id or a label.
    """
    from nofluke.commands.compare import compare_runs
    from nofluke.report.compare import comparison_lines

    if html is None:
        comparison = compare_runs(a, b, vary_code=vary == "code")
        echo_result(comparison, comparison_lines(comparison))
        return
    from nofluke.commands.report import check_destinations, open_report, render

    if wants_json() and html == _STDOUT:
        raise click.UsageError("--json has stdout to itself. Name a file instead of -.")
    check_destinations({"html": html})
    view = open_report(b, a, vary_code=vary == "code")
    if view.comparison and html != _STDOUT:
        echo_result(view.comparison, comparison_lines(view.comparison))
    _write_report(html, render(view, "html"), quietly=wants_json())


@commands.command("accept")
@click.argument("run", required=False)
@click.option("--case", "cases", multiple=True, metavar="ID", help="Only this case. Repeatable.")
@click.option("--reason", help="Why the new rates are right. Needed to lower one.")
@json_option
def accept_command(run: str | None, cases: tuple[str, ...], reason: str | None) -> None:
    """Record a run's counts as expected, in nofluke.baseline.json.

    RUN is a run folder, an id or a label; by default, the latest run of this commit or branch.
    """
    from nofluke.commands.accept import accept_run
    from nofluke.report.accept import accepted_lines

    accepted = accept_run(run, cases=cases, reason=reason)
    echo_result(accepted, accepted_lines(accepted))


@commands.command("advise")
@click.argument("run", required=False)
@click.option("--suite", help="By default, the suite of the latest run.")
@click.option("--min-pass-rate", type=FiniteRange(0, 1), help="Try this minimum pass rate.")
@click.option("--repeats", type=click.IntRange(1, 10_000), help="Try this many repeats.")
@click.option(
    "--false-alarm-rate",
    type=FiniteRange(1e-9, 0.5),
    help="How often the suggested minimum may go red by chance.",
)
@click.option(
    "--drop",
    type=FiniteRange(0, 1, min_open=True),
    default=0.03,
    show_default=True,
    help="The fall in pass rate to catch.",
)
@json_option
def advise_command(run: str | None, min_pass_rate: float | None, **asked: Any) -> None:
    """Say what each sensitivity costs, and what min_pass_rate fits, from recent runs or one RUN."""
    from nofluke.commands.advise import advise_on
    from nofluke.report.advise import advice_lines

    advice = advise_on(run, bar=min_pass_rate, **asked)
    echo_result(advice, advice_lines(advice))


@click.command("history")
@click.argument("case", required=False)
@click.option("--cases", is_flag=True, help="Each case's rate, and whether it changed.")
@click.option("--suite", help="By default, the suite of the latest run.")
@click.option("--branch", help="Only the runs of this branch.")
@click.option(
    "--last", type=click.IntRange(1, 10**6), default=30, show_default=True, help="How many runs."
)
@json_option
def _show_history(**asked: Any) -> None:
    """Show rates over the last runs: for each commit, each case, or one CASE."""
    from nofluke.commands.history import read_history
    from nofluke.report.history import history_lines

    history = read_history(**asked)
    echo_result(history, history_lines(history, one_case=asked["case"] is not None))


class _HistoryGroup(click.Group):
    """Shows history unless the first word is a subcommand. `history -- add` means a case."""

    def make_context(
        self,
        info_name: str | None,
        args: list[str],
        parent: click.Context | None = None,
        **extra: object,
    ) -> click.Context:
        if args and args[0] in self.commands:
            return super().make_context(info_name, args, parent, **extra)
        names = ", ".join(self.commands)
        _show_history.epilog = f"Subcommands, each with its own --help: {names}."
        return _show_history.make_context(info_name, args, parent, **extra)


history_group = _HistoryGroup("history", help=_show_history.help)
commands.add_command(history_group)


@history_group.command("pull")
@_folder_argument
@_remote_option
@json_option
def pull(folder: Path, remote: str) -> None:
    """Fetch the run summaries on the history branch.

    FOLDER has the configuration with [history]; by default, the working folder.
    """
    from nofluke.commands.history_sync import pull_history

    _show_synced(pull_history(folder, remote))


@history_group.command("push")
@_folder_argument
@_remote_option
@json_option
def push(folder: Path, remote: str) -> None:
    """Add the run summaries stored here to the history branch. Never model outputs.

    FOLDER has the configuration with [history]; by default, the working folder.
    """
    from nofluke.commands.history_sync import push_history

    _show_synced(push_history(folder, remote))


@history_group.command("add")
@click.argument("paths", nargs=-1, required=True, type=Path, metavar="PATH...")
@json_option
def add(paths: tuple[Path, ...]) -> None:
    """Add runs from elsewhere: run folders, folders of them, or artifacts' zip files."""
    from nofluke.commands.history_sync import add_history

    _show_synced(add_history(paths))


def _show_synced(result: "SyncResult") -> None:
    from nofluke.formats.escape import plain
    from nofluke.hosts.registry import publish_warnings

    echo_result(result.transfer, [plain(result.message)])
    plainly = [f"warning: {plain(text)}" for text in result.warnings]
    for line in publish_warnings(result.warnings) or plainly:
        click.echo(line, err=True)
