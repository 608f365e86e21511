"""Tell the CI system about a verdict. Nothing here may change the verdict or stop the command."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from nofluke.formats.escape import markdown, plain
from nofluke.model.errors import UsageError
from nofluke.store.runs import StoredRun

# GitHub drops a larger summary whole.
SUMMARY_BYTES = 1024 * 1024
# Left free by a long report, so that later ones in the step can still state their verdicts.
_SPARE_BYTES = 64 * 1024
_SHORT_REPORT_BYTES = 512
_WORST_FIRST = ("fail", "untrusted", "pass")


def publish(runs: Sequence[StoredRun]) -> list[str]:
    """Writes the job's summary and outputs, and returns the lines to print in its log."""
    if not runs:
        return []
    lines = _append("GITHUB_OUTPUT", lambda path: _outputs(runs, path))
    lines += _append("GITHUB_STEP_SUMMARY", lambda path: _summary(runs, _room(path)))
    if _on_github():
        from nofluke.report.annotations import annotations

        lines += annotations([run.summary for run in runs])
    return lines


def publish_warnings(warnings: Sequence[str]) -> list[str]:
    """For what happens after the verdict. Returns no line outside GitHub Actions."""
    if not (warnings and _on_github()):
        return []
    from nofluke.report.annotations import annotation

    text = "".join(f"- **Warning:** {markdown(warning)}\n" for warning in warnings)
    lines = _append("GITHUB_STEP_SUMMARY", lambda path: text * (len(text.encode()) < _room(path)))
    return lines + [annotation("warning", warning, title="nofluke") for warning in warnings]


def _on_github() -> bool:
    return os.environ.get("GITHUB_ACTIONS", "").lower() in ("true", "1")


def _append(variable: str, text_for: Callable[[Path], str]) -> list[str]:
    if not (name := os.environ.get(variable)):
        return []
    try:
        text = text_for(Path(name))
        with Path(name).open("ab") as file:
            # What another command wrote may end in mid-line.
            gap = "\n" if text and file.seekable() and file.tell() else ""
            file.write((gap + text).encode(errors="replace"))
    except Exception as error:  # even a bug of ours must not turn a verdict into exit 4
        return [plain(f"warning: ${variable} was not written: {error}")]
    return []


def _room(path: Path) -> int:
    return SUMMARY_BYTES - 1 - (path.stat().st_size if path.exists() else 0)


def _summary(runs: Sequence[StoredRun], room: int) -> str:
    from nofluke.report.gathering import view_of
    from nofluke.report.markdown import markdown_report

    parts = []
    ordered = sorted(runs, key=lambda run: _WORST_FIRST.index(run.summary.verdict))
    for number, run in enumerate(ordered):
        share = max((room - _SPARE_BYTES) // (len(runs) - number), room // (8 * len(runs)))
        parts.append(markdown_report(view_of(run), min(room, max(share, _SHORT_REPORT_BYTES))))
        room -= len(parts[-1].encode())
    if not any(parts):
        raise UsageError("the step's summary is already at GitHub's limit of 1 MiB")
    return "".join(parts)


def _outputs(runs: Sequence[StoredRun], path: Path) -> str:
    """The last value of an output wins, so a later run must not paint over a worse one."""
    from nofluke.gate.measure import pass_rate

    verdict = min((run.summary.verdict for run in runs), key=_WORST_FIRST.index)
    rate = pass_rate([case for run in runs for case in run.summary.active.values()]).mean
    run_ids = " ".join(plain(run.summary.run_id) for run in runs)
    written = path.read_text("utf-8", errors="replace") if path.is_file() else ""
    before = dict(line.split("=", 1) for line in written.splitlines() if "=" in line)
    worse = _WORST_FIRST[: _WORST_FIRST.index(verdict)]
    if before.get("verdict") in worse and before.get("run_id", run_ids) != run_ids:
        return ""
    shown_rate = "" if rate is None else round(rate, 6)
    return f"verdict={verdict}\npass_rate={shown_rate}\nrun_id={run_ids}\n"
