"""One run from its plan to its verdict. Every way of making trials goes through here."""

import time
from collections.abc import Collection, Iterable, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from nofluke.api.lifecycle.criteria import criteria_for
from nofluke.api.quarantine.history import refuse_hidden_regressions
from nofluke.formats.digest import digest
from nofluke.formats.secrets import mask_config
from nofluke.gate.confirm import next_trials
from nofluke.gate.tally import Tally
from nofluke.gate.verdict import judge
from nofluke.model.summary import CaseResult, Fingerprint, Origin, Reason, Retries, Summary
from nofluke.model.trial import Trial, TrialRequest
from nofluke.store.git import in_project, project_root
from nofluke.store.journal import Journal
from nofluke.store.provenance import provenance
from nofluke.store.runs import StoredRun, make_run_folder, new_run_id, write_summary

_UNFINISHED = Reason("incomplete", "The run has not finished.", ())


def plan_run(
    suite: str,
    cases: dict[str, CaseResult],
    *,
    origin: Origin,
    folder: Path,
    config: Mapping[str, Any],
    label: str | None = None,
    partial: bool = False,
    fingerprint: Fingerprint | None = None,
    inputs: Collection[Path] = (),
) -> Summary:
    """A run before its first trial.

    `cases` come from `planned_case`. `folder` holds the suite's configuration and baseline, and
    `inputs` are the files that the run reads.
    """
    now = datetime.now(UTC)
    return Summary(
        run_id=new_run_id(now),
        suite=suite,
        label=label,
        origin=origin,
        started_at=now,
        suite_dir=in_project(folder, project_root()),
        partial=partial,
        fingerprint=fingerprint or Fingerprint(cases=digest(sorted(cases))),
        config=mask_config(config),
        cases=cases,
        **provenance(folder, inputs)._asdict(),
    )


class RunOwner:
    """Journals and counts trials, says which to take next, and stores the verdict.

    Until `finish`, the stored summary says that the run has not finished, so a killed run is
    never green. Not safe to share between threads without a lock.
    """

    def __init__(
        self,
        plan: Summary,
        *,
        out: Path | None = None,
        baseline: str | None = None,
        pool: bool | None = None,
        resumed_in: Path | None = None,
    ) -> None:
        refuse_hidden_regressions(plan)
        self.plan = plan
        self.criteria = criteria_for(plan, baseline=baseline, pool=pool)
        self.folder = resumed_in or make_run_folder(plan.run_id, out)
        self.tally = Tally(plan.cases)
        self._started = time.monotonic()
        self._journal = Journal(self.folder)
        if resumed_in is None:
            write_summary(self.folder, self.unfinished())

    def unfinished(self) -> Summary:
        return replace(self.plan, flags=(_UNFINISHED, *self.plan.flags), reasons=(_UNFINISHED,))

    def add(self, trial: Trial) -> None:
        self._journal.append(trial)
        self.tally.add(trial)

    def next_trials(self, *, parallel: int) -> list[TrialRequest]:
        """The next batch of confirmation trials. Take them, `add` them, and ask again."""
        return next_trials(self.plan, self.tally.cases(), self.criteria, parallel=parallel)

    def finish(
        self,
        *,
        flags: Iterable[Reason] = (),
        notes: Iterable[str] = (),
        retries: Retries | None = None,
    ) -> StoredRun:
        self._journal.close()
        live = self.plan.origin != "import"
        elapsed = (self.plan.seconds or 0) + time.monotonic() - self._started
        run = replace(
            self.plan,
            cases=self.tally.cases(),
            flags=(*self.plan.flags, *flags),
            notes=(*self.plan.notes, *notes),
            trials=self.tally.trials,
            retries=retries or self.tally.retries(self.criteria.policies.retry if live else None),
            seconds=round(elapsed, 3) if live else None,
            input_tokens=self.tally.input_tokens,
            output_tokens=self.tally.output_tokens,
            cost_usd=self.tally.cost_usd,
        )
        summary = judge(run, self.criteria)
        write_summary(self.folder, summary)
        return StoredRun(summary, self.folder)
