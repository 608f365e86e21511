"""One run from its plan to its verdict.

The owner has the journal, the retry ledger, the rules for stopping, the confirmation loop and the
finish. A way in only takes the trials that the owner asks for, and hands them to `add`.
"""

import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from nofluke.formats.clock import steady
from nofluke.formats.masking import masked, masked_trial
from nofluke.formats.text import shown
from nofluke.gate.confirm import Sampler
from nofluke.gate.impurity import impurity_reasons
from nofluke.gate.metrics.evidence import limits_want_round
from nofluke.gate.tally import Tally
from nofluke.gate.verdict import judge
from nofluke.lifecycle.base_commit.planning import with_base
from nofluke.lifecycle.criteria import criteria_for, trial_price
from nofluke.lifecycle.numbering import Numbering
from nofluke.lifecycle.options import RunOptions
from nofluke.lifecycle.pinning import pinned
from nofluke.lifecycle.quarantine_history import refuse_hidden_regressions
from nofluke.lifecycle.stopping import (
    INTERRUPTED,
    Stop,
    cap_reached,
    refusal_in,
)
from nofluke.lifecycle.witnessing import Witnessing
from nofluke.model.errors import Problem, UsageError
from nofluke.model.step import CaseEvidence
from nofluke.model.summary import (
    ERROR,
    FAIL,
    MISSING,
    PASS,
    UNFINISHED,
    CaseResult,
    Reason,
    Retries,
    Summary,
)
from nofluke.model.trial import Trial, TrialRequest, lost_trial
from nofluke.report.progress import Status, forecast_line, stage_of
from nofluke.retry.ledger import MemoryLedger
from nofluke.store.evidence import EvidenceFile, keeps_evidence, read_evidence
from nofluke.store.journal import Journal, note_side_effect, read_side_effects, read_trials
from nofluke.store.one_case import index_cases
from nofluke.store.recounting import require_whole_journal
from nofluke.store.runs import StoredRun, make_run_folder, remove_unstarted_run, write_summary
from nofluke.workers.signals import terminate_as_interrupt

# Takes the trials and adds them. There are as many as the number says.
Take = Callable[[Iterable[TrialRequest], int], None]


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, with what was finished."""

    def __init__(self, run: StoredRun) -> None:
        super().__init__()
        self.run = run


def confirm(wanted: Callable[[], list[TrialRequest]], take: Take) -> None:
    """Apart from the owner, since an xdist worker asks an owner in another process."""
    while batch := wanted():
        take(batch, len(batch))


class RunOwner(Witnessing):
    """Nothing is written until `begin` or `reopen`. From then until `finish`, the stored summary
    says that the run has not finished, so a killed run is never green.

    `whole_trials` are the planned trials of all shards together. Threads need a lock to share it.
    """

    folder: Path
    _unfinished: Summary | None = None  # as it is stored, of a run with a base commit

    def __init__(
        self, plan: Summary, options: RunOptions | None = None, whole_trials: int | None = None
    ) -> None:
        refuse_hidden_regressions(plan)
        plan, self.options = pinned(plan, options or RunOptions())
        plan = with_base(plan, self.options)
        self.plan, self.tally = plan, Tally(plan.cases, plan.policies.gate.limits)
        self.criteria = criteria_for(plan, baseline=self.options.baseline, pool=self.options.pool)
        planned = sum(case.planned for case in plan.cases.values())
        self._whole_trials = whole_trials or planned
        self._share = planned / max(1, self._whole_trials) if plan.shard else 1.0
        self.ledger = self._new_ledger(plan.asked.retries_before_resume)
        self.stopped: Stop | None = None
        self.taken = Counter[str]()
        self._flags: dict[Reason, None] = {}
        self._notes: dict[str, None] = {}
        self._unrepeatable: set[TrialRequest] = set()
        self._stage, self._asked_for, self._started = "running", 0, 0
        self._on_base, self._forecast = 0, ""
        self._is_reopened = False
        self._sampler = Sampler(self.plan, self.criteria)
        self._numbering = Numbering()

    def begin(self) -> "RunOwner":
        self._open(make_run_folder(self.plan.run_id, self.options.out))
        self._store_unfinished()
        return self

    @contextmanager
    def begun(self) -> Iterator[None]:
        """For a way in that still has code to load. A kill in that time leaves the run as the
        latest. A mistake that shows before any trial was asked for leaves no run."""
        self.begin()
        try:
            yield
        except UsageError:
            if not self._asked_for:
                self._journal.close()
                remove_unstarted_run(self.folder, self.plan.run_id)
            raise

    def reopen(self, stored: StoredRun) -> "RunOwner":
        """Go on from the journal. A trial that may have written something is not taken again."""
        require_whole_journal(*stored)
        self._open(stored.folder)
        self._is_reopened = True
        for trial in read_trials(self.folder):
            self.tally.add(trial)
        self._settle_side_effects()
        self._renew_budget(was_crossed=stored.summary.retries.crossed)
        return self

    def absorb(self, shards: Iterable[StoredRun]) -> None:
        """Take over the trials of other runs, and what they spent of the retry budget."""
        crossed = False
        for shard, folder in shards:
            crossed |= shard.retries.crossed
            self.keep_evidence(read_evidence(folder))
            for trial in read_trials(folder):
                self._journal.append(self._evidence.storable(trial))
                self.tally.add(trial)
            for request in read_side_effects(folder):
                self.note_write(request)
        self._catch_up()
        if crossed:
            self.ledger.refuse()

    def replan(self, plan: Summary, *, forget_trials: bool = False) -> None:
        """For a way in that learns its cases as it goes. Earlier attempts are found by their
        cases, so the criteria are gathered again. Forgotten trials must be added anew."""
        refuse_hidden_regressions(plan)
        plan = replace(plan, against=self.plan.against, base=self.plan.base)
        plan = with_base(plan, self.options)
        if forget_trials:
            self._journal.clear()
            self.tally, self.taken = Tally(plan.cases, plan.policies.gate.limits), Counter()
        self.tally.replan(plan.cases)
        self.plan = plan
        self.criteria = criteria_for(plan, baseline=self.options.baseline, pool=self.options.pool)
        if not self.ledger.requests:
            self._whole_trials = sum(case.planned for case in plan.cases.values())
            self.ledger = self._new_ledger(0)
        self._store_unfinished()

    def sample(self, take: Take, *, parallel: int, planned: bool = True) -> None:
        """Take the planned trials that have no grade, and then those that the gate asks for."""

        def counted(requests: Iterable[TrialRequest], number: int) -> None:
            self._asked_for += number
            take(requests, number)

        self._started = self.tally.trials
        if self._is_reopened:
            self._store_unfinished()
            # A new trial replaces an errored one.
            self._started -= sum(self.tally.outcome_of(r) == ERROR for r in self.untaken())
        if planned:
            self._forecast = self.forecast()
            counted(self.untaken(), sum(1 for _ in self.untaken()))
        confirm(partial(self.next_trials, parallel=parallel), counted)

    def forecast(self) -> str:
        """What a run with a base commit is likely to cost. Empty for any other."""
        trials = self._asking().forecast()
        return "" if trials is None else forecast_line(self.plan, trials, trial_price(self.plan))

    def untaken(self) -> Iterator[TrialRequest]:
        outcome_of = self.tally.outcome_of
        for request in self._asking().opening():
            if outcome_of(request) not in (PASS, FAIL) and request not in self._unrepeatable:
                yield request

    def next_trials(
        self,
        *,
        parallel: int,
        cases: Mapping[str, CaseResult] | None = None,
        only: str | None = None,
    ) -> list[TrialRequest]:
        """The next trials beyond the plan. `cases` stand in for the counts so far. With `only`,
        they are those that screen that case against the base commit."""
        in_outage = self.tally.retry_refused and self.taken["error"] > self.taken["pass"]
        if self.stopped or in_outage:
            return []
        counts = self.tally.cases() if cases is None else cases
        sampler = self._asking()
        if only is None:
            orders = sampler.further(counts, parallel=parallel, wants_round=self._wants_round)
        else:
            orders = sampler.screening(only, counts[only])
        self._stage = stage_of(orders, has_base=self.plan.against is not None) or self._stage
        return self._numbering.requests(orders, self.tally)

    def may_start(self, request: TrialRequest) -> bool:
        """To be asked once for each trial, just before it starts."""
        if cap := cap_reached(self.options, self._started, self.tally.cost_usd or 0, self._share):
            self.stop(cap)
        if self.stopped:
            return False
        self._started += 1
        if self.plan.cases[request.case].side_effects is True:
            self.note_write(request)
        return True

    def note_write(self, request: TrialRequest) -> None:
        note_side_effect(self.folder, request)

    def keep_evidence(self, cases: Iterable[CaseEvidence]) -> None:
        """Each case's input and expectation, at any time once the run is open. The first that is
        given for a case stays."""
        self._evidence.keep(cases)

    def add(self, trial: Trial) -> None:
        trial = self._numbering.with_purpose(trial)
        self._on_base += trial.on_base
        self._journal.append(self._evidence.storable(masked_trial(trial)))
        self.tally.add(trial)
        self.taken[trial.outcome] += 1
        if refusal := refusal_in(trial):
            self.stop(refusal)

    def stop(self, why: Stop) -> None:
        self.stopped = why

    def flag(self, *reasons: Reason) -> None:
        """What only the maker of the trials can see. Every verdict on the run includes it."""
        self._flags.update(dict.fromkeys(masked(reasons)))

    def remark(self, *notes: str) -> None:
        self._notes.update(dict.fromkeys(masked(notes)))

    def status(self) -> Status:
        retries = sum(list(self.tally.retries_by_class.values()))
        failures, errors = self.taken["fail"], self.taken["error"]
        done = self.taken["pass"] + failures + errors
        on_base = self._on_base if self.plan.against else None
        counts = (done, self._asked_for, failures, errors, retries)
        return Status(self._stage, *counts, on_base, self._forecast)

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        """Ctrl-C and SIGTERM stop the run, and what it has is kept."""
        try:
            with terminate_as_interrupt():
                yield
        except KeyboardInterrupt:
            self.stop(INTERRUPTED)
        except UsageError as error:
            if advice := INTERRUPTED.reason(self._resume_command()).advice:
                error.problems.append(Problem("the run stopped", fix=advice))
            raise

    def finish(self) -> StoredRun:
        """Judges and stores the run. Raises Interrupted, with the run, where it was that."""
        self._unfinished = None
        self._journal.close()
        index_cases(self.folder)
        if self.options.max_cost is not None and self.tally.cost_usd is None:
            self.remark("--max-cost had no effect, since the target reported no cost.")
        stop = [self.stopped.reason(self._resume_command())] if self.stopped else []
        run = self._so_far(*stop, *self._impurities(), *self._flags)
        stored = StoredRun(judge(run, self.criteria), self.folder)
        write_summary(self.folder, stored.summary)
        if self.stopped is INTERRUPTED:
            raise Interrupted(stored)
        return stored

    def _asking(self) -> Sampler:
        """What is known of the base commit, and the plan itself, can change during a run."""
        if self._sampler.run is not self.plan or self._sampler.criteria is not self.criteria:
            self._sampler = Sampler(self.plan, self.criteria)
        return self._sampler

    def _wants_round(self) -> bool:
        has_limits = bool(self.criteria.policies.gate.limits)
        return has_limits and limits_want_round(self.tally.counted_into(self.plan), self.criteria)

    def _open(self, folder: Path) -> None:
        self.folder, self._journal, self._opened = folder, Journal(folder), steady()
        self._evidence = EvidenceFile(folder, is_on=keeps_evidence(self.plan))

    def _store_unfinished(self) -> None:
        so_far = self.tally.counted_into(self.plan)
        plan = replace(so_far, flags=(UNFINISHED, *self.plan.flags), reasons=(UNFINISHED,))
        write_summary(self.folder, plan)
        self._unfinished = plan if plan.against else None

    def _store_witness(self) -> None:
        if stored := self._unfinished:
            stored = replace(stored, against=self.plan.against, base=self.plan.base)
            write_summary(self.folder, stored)

    def _so_far(self, *flags: Reason) -> Summary:
        elapsed = (self.plan.seconds or 0) + steady() - self._opened
        counted = self.tally.counted_into(self.plan)
        return replace(
            counted,
            flags=(*self.plan.flags, *flags),
            notes=(*counted.notes, *self._notes),
            retries=self._retries(),
            seconds=None if self.plan.origin == "import" else round(elapsed, 3),
        )

    def _impurities(self) -> list[Reason]:
        if not self.plan.policies.deterministic:
            return []
        return impurity_reasons(lambda: read_trials(self.folder), self.plan.active)

    def _resume_command(self) -> str | None:
        if self.plan.origin not in ("run", "oracle", "measure"):
            return None
        return f"nofluke run --resume {shlex.quote(shown(self.folder))}"

    def _settle_side_effects(self) -> None:
        cases, started = self.plan.cases, read_side_effects(self.folder)
        self._unrepeatable = {r for r in started if cases[r.case].side_effects != "idempotent"}
        for request in sorted(self._unrepeatable):
            if self.tally.outcome_of(request) in (MISSING, None):
                message = "The run stopped during this trial, which may have written something."
                self._journal.append(trial := lost_trial(request, message))
                self.tally.add(trial)

    def _new_ledger(self, forgiven: int) -> MemoryLedger:
        return MemoryLedger(self.plan.policies.retry, self._whole_trials, forgiven=forgiven)

    def _catch_up(self) -> None:
        self.ledger.catch_up(self.tally.requests, self.tally.retries_by_class.total())

    def _renew_budget(self, *, was_crossed: bool) -> None:
        """What is left of the budget, or a new one where it was blown and trials remain."""
        self._catch_up()
        if (self.tally.retry_refused or self.ledger.crossed) and any(self.untaken()):
            self.ledger = self._new_ledger(self.tally.retries_by_class.total())
            self.plan = self.plan.with_asked(retries_before_resume=self.ledger.forgiven)
            self.tally.retry_refused = False
            self._catch_up()
        if self.tally.retry_refused and (was_crossed or not self.ledger.forgiven):
            self.ledger.refuse()

    def _retries(self) -> Retries:
        self._catch_up()
        return self.ledger.total(
            self.tally.retries_by_class,
            all_seen=all(case.retries is not None for case in self.plan.cases.values()),
            budgeted=self.plan.origin != "import",
        )
