"""One go of another tool's runner: start it, and read the report that it wrote."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from nofluke.formats.secrets import mask_text
from nofluke.formats.text import shown
from nofluke.importers.files import close, read_files
from nofluke.importers.fresh import Before
from nofluke.importers.report import Report, storable
from nofluke.lifecycle.base_commit.arguments import own_argument
from nofluke.lifecycle.base_commit.checkout import Checkout
from nofluke.model.errors import UsageError
from nofluke.model.summary import Reason
from nofluke.workers.foreground import Ended, run_child

_SEE_OUTPUT = "Read the runner's output above. It was not started again."
_STOPS_EARLY = re.compile(
    r"(?<!\S)(--?(?:exitfirst|maxfail|max-failures|bail|fail-?fast))(?![\w-]|[= ](?:0|false)\b)"
    r"|\bpytest\b[^;&|]*?\s(-[qsv]*x[qsv]*)(?!\S)"
)


class RunnerError(Exception):
    """The runner left nothing to judge, which is not the same as an eval that failed."""

    def __init__(self, what: str, advice: str = _SEE_OUTPUT) -> None:
        super().__init__(what)
        message = storable(mask_text(f"The runner failed, not the evals: {what}."))
        self.reasons = [Reason("incomplete", message, (), advice)]


class CutShort(RunnerError):
    """With the gaps in a report."""

    def __init__(self, gaps: list[Reason]) -> None:
        self.reasons = gaps


class OtherRunner:
    """Keeps every report that it read open until `close`.

    `has_succeeded` says that some go exited 0, and so reached every test that there is.
    """

    def __init__(
        self,
        command: Sequence[str],
        report: Path,
        *,
        format: str | None,
        timeout: float | None,
        keep_stdout: bool,
        base: Checkout | None = None,
    ) -> None:
        self._base = base
        self.command, self._path, self._format = command, report, format
        self._timeout, self._keep_stdout = timeout, keep_stdout
        self._identities: set[str] = set()
        self._open: list[Report] = []
        self.has_succeeded = False

    def go(self, arguments: Sequence[str] = ()) -> list[Report]:
        before = Before(self._path)
        ended = run_child(
            [*self.command, *arguments],
            timeout=self._timeout,
            keep_stdout=self._keep_stdout,
            spare_children=False,
            folder=self._base.folder if self._base else None,
            environment=self._base.environment if self._base else None,
        )
        if not ended.started:
            advice = "Check that it is installed and on the PATH."
            raise RunnerError(f"{self.command[0]} {ended.how}", advice)
        reports = self._read(before, ended)
        self._open += reports
        self._refuse_replays(reports)
        explained = any(report.has_failure or report.gaps for report in reports)
        if ended.code is None:
            reports[0].gaps.append(f"the runner {ended.how}, so tests may be missing.")
        elif ended.code and not explained:
            reports[0].gaps.append(f"the runner {ended.how}, and no test in its report failed.")
        elif ended.code and not arguments and (stop := _STOPS_EARLY.search(" ".join(self.command))):
            option = stop[1] or stop[2]
            reports[0].gaps.append(f"{option} may have stopped the runner before its last test.")
        self.has_succeeded |= ended.code == 0 and not arguments
        return reports

    def on_base(self, base: Checkout) -> "OtherRunner":
        """The same command, as it was at that commit."""
        report = base.folder / own_argument(base, str(self._path))
        if self._path.parent.is_dir():  # git holds no empty or ignored folder
            with suppress(OSError):
                report.parent.mkdir(parents=True, exist_ok=True)
        command = [own_argument(base, word) for word in self.command]
        return OtherRunner(
            command,
            report,
            format=self._format,
            timeout=self._timeout,
            keep_stdout=self._keep_stdout,
            base=base,
        )

    def blank(self) -> Report:
        self._open.append(report := Report(self._path))
        return report

    def close(self) -> None:
        close(self._open)
        self._open.clear()

    def _read(self, before: Before, ended: Ended) -> list[Report]:
        try:
            if files := before.written_since():
                return read_files(self._path, files, self._format)
        except UsageError as error:
            # The cause may quote the report, so it is printed and stays out of the summary.
            raise RunnerError(f"it {ended.how}, and its report cannot be used") from error
        stale = " (the one there is from before, and was not read)" if before.had_files else ""
        raise RunnerError(
            f"it {ended.how} and wrote no report at {shown(self._path)}{stale}",
            f"{_SEE_OUTPUT} Check that --report is where it writes.",
        )

    def _refuse_replays(self, reports: list[Report]) -> None:
        for report in reports:
            if report.identity in self._identities:
                raise RunnerError(
                    f"{shown(report.path)} is a copy of an earlier report, down to its times",
                    "A stored result is no new sample. Switch the runner's cache off.",
                )
        self._identities.update(report.identity for report in reports if report.identity)
