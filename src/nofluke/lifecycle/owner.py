"""One run from its plan to its verdict.

The owner has the journal, the retry ledger, the base commit, the rules for stopping, the loop of
extra trials and the finish. A way in (`run`, pytest, `exec`, `import`) only takes the trials that
the owner asks for, and hands them to `add`.
"""

import dataclasses
import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from nofluke.formats.clock import steady
from nofluke.formats.mask import masked, masked_data
from nofluke.formats.prices import list_prices
from nofluke.formats.text import shown
from nofluke.formats.writes import needing_space
from nofluke.gate.counts import planned_trials, same_definition
from nofluke.gate.impurity import impurity_reasons
from nofluke.gate.metrics.evidence import limits_want_round
from nofluke.gate.sampler import Order, Sampler
from nofluke.gate.tally import Tally
from nofluke.gate.verdict import judge
from nofluke.lifecycle.base_choice import joined_bases, with_base
from nofluke.lifecycle.criteria import criteria_for, trial_price
from nofluke.lifecycle.options import RunOptions, pinned
from nofluke.lifecycle.plan import without_secrets
from nofluke.lifecycle.quarantine import refuse_hidden_regressions
from nofluke.lifecycle.replay import RunReplay, why_no_replay
from nofluke.lifecycle.source import BaseSource, CommitCases
from nofluke.lifecycle.stops import INTERRUPTED, Stop, cap_reached, refusal_in
from nofluke.model.errors import Problem, UsageError
from nofluke.model.recording import Play
from nofluke.model.summary import (
    ERROR,
    FAIL,
    MISSING,
    PASS,
    UNFINISHED,
    BaseCommit,
    CaseResult,
    Reason,
    Summary,
)
from nofluke.model.trial import (
    REPLAY_PHASES,
    CaseEvidence,
    Purpose,
    Trial,
    TrialRequest,
    lost_trial,
)
from nofluke.report.cost import cap_notes
from nofluke.report.progress import RunStatus, forecast_line, stage_of
from nofluke.retry.ledger import MemoryLedger
from nofluke.store.evidence import EvidenceFile, keeps_evidence, read_evidence
from nofluke.store.journal import Journal, note_side_effect, read_side_effects, read_trials
from nofluke.store.lookup import index_cases
from nofluke.store.runs import (
    StoredRun,
    make_run_folder,
    remove_unstarted_run,
    require_whole_journal,
    write_summary,
)
from nofluke.workers.exits import terminate_as_interrupt

if TYPE_CHECKING:
    from nofluke.lifecycle.checkout import Checkout

# Takes the requested trials and adds them to the run. The number is how many requests there are.
Take = Callable[[Iterable[TrialRequest], int], None]


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, with the run as far as it got."""

    def __init__(self, run: StoredRun) -> None:
        super().__init__()
        self.run = run


def take_extra_trials(wanted: Callable[[], list[TrialRequest]], take: Take) -> None:
    """Take batch after batch, until the gate wants no more.

    This is not a method of the owner, since an xdist worker's owner is in another process.
    """
    while batch := wanted():
        take(batch, len(batch))


class RunOwner:
    """Nothing is written until `begin` or `reopen`. From then until `finish`, the stored summary
    says that the run has not finished, so a killed run is never green.

    `whole_trials` are the planned trials of all shards together. The owner is not thread-safe.
    """

    folder: Path
    # The summary as last stored, while a run with a base commit is under way.
    _unfinished: Summary | None = None
    _replay: RunReplay | None = None

    def __init__(
        self, plan: Summary, options: RunOptions | None = None, whole_trials: int | None = None
    ) -> None:
        refuse_hidden_regressions(plan)
        plan, self.options = pinned(without_secrets(plan), options or RunOptions())
        plan = with_base(plan, self.options)
        self.plan, self.tally = plan, Tally(plan.cases, plan.policies.gate.limits)
        self.criteria = criteria_for(plan, baseline=self.options.baseline, pool=self.options.pool)
        planned = planned_trials(plan.cases)
        self._whole_trials = whole_trials or planned
        self._share = planned / max(1, self._whole_trials) if plan.shard else 1.0
        self.ledger = self._new_ledger(plan.asked.retries_before_resume)
        self.stopped: Stop | None = None
        # The outcomes of the trials that were added since this owner was made.
        self.taken = Counter[str]()
        self._flags: dict[Reason, None] = {}
        self._notes: dict[str, None] = {}
        self._unrepeatable: set[TrialRequest] = set()
        self._started = 0
        self._is_reopened = False
        self._sampler = Sampler(self.plan, self.criteria)
        self._purposes: dict[TrialRequest, Purpose | None] = {}
        # For the progress line.
        self._stage, self._forecast = "running", ""
        self._asked_for = self._on_base = 0
        self.base = BaseSource(plan, self)

    @property
    def begins_before_checkout(self) -> bool:
        """Whether to `begin` before the base is checked out and set up, so that a kill meanwhile
        leaves a stored run. A folder named by --out would then look like a file of the change."""
        return self.options.out is None

    def begin(self) -> "RunOwner":
        self._open(make_run_folder(self.plan.run_id, self.options.out))
        self._store_unfinished()
        return self

    @contextmanager
    def begun(self) -> Iterator[None]:
        """Begin a run whose code has still to load. A kill during the load leaves the run stored,
        so that an earlier green is not taken for the latest. A user's mistake leaves no run."""
        self.begin()
        try:
            with needing_space():
                yield
        except UsageError:
            self.discard_if_unstarted()
            raise

    def discard_if_unstarted(self) -> None:
        if not (self._asked_for or self.tally.trials):
            self._unfinished = None
            self._journal.close()
            remove_unstarted_run(self.folder, self.plan.run_id)

    def reopen(self, stored: StoredRun) -> "RunOwner":
        """Continue a stored run. A trial that may have written something is not taken again."""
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
        """Replace the plan, for a way in that only learns its cases while it runs.

        The criteria are gathered again, since earlier attempts are matched by their cases. After
        `forget_trials`, the caller adds every trial again.
        """
        refuse_hidden_regressions(plan)
        plan = replace(without_secrets(plan), against=self.plan.against, base=self.plan.base)
        plan = with_base(plan, self.options)
        if forget_trials:
            self._journal.clear()
            self.tally, self.taken = Tally(plan.cases, plan.policies.gate.limits), Counter()
        self.tally.replan(plan.cases)
        self.plan = plan
        self.criteria = criteria_for(plan, baseline=self.options.baseline, pool=self.options.pool)
        if not self.ledger.requests:
            self._whole_trials = planned_trials(plan.cases)
            self.ledger = self._new_ledger(0)
        self._store_unfinished()

    def check_out_base(self, stack: ExitStack) -> "Checkout | None":
        """The base commit's checkout, which lasts as long as `stack`. None if the run has none."""
        if self.plan.against:
            from nofluke.lifecycle.checkout import base_checkout
            from nofluke.lifecycle.dependencies import places_of

            with self.base.under_the_rules():
                setup = self.plan.policies.gate.base_setup
                opening = base_checkout(self.plan.against, setup, places_of(self.plan))
                self.base.checkout = stack.enter_context(opening)
                self.learn_of_base(CommitCases(doubts=self.base.checkout.doubts))
        return self.base.checkout

    def start_replay(self, keys: Mapping[str, object], variables: Iterable[str]) -> None:
        """Call this once the base is checked out. The arguments are those of `RunReplay`."""
        why_not = why_no_replay(self.plan, self.options, is_continued=self._is_reopened)
        if why_not is None:
            known = (self.plan, self.options, self.criteria, lambda: self.tally)
            self._replay = RunReplay(*known, self.base.checkout, keys, variables)
        elif why_not:
            self.remark(why_not)

    def replays(self, only: str | None = None) -> list[TrialRequest]:
        """The next trials that sort the cases, or `only` one. They come before all others."""
        if self._replay is None or self.stopped:
            return []
        replayer = self._replay.replayer
        blamed, batch = replayer.blamed, replayer.wanted(only)
        if replayer.blamed > blamed:  # A resumed run replays nothing, and must still know of it.
            self._store_unfinished()
        if not batch and only is None:
            self._plan_with_replays()
        return batch

    def play_for(self, request: TrialRequest) -> Play | None:
        return self._replay.replayer.play_for(request) if self._replay else None

    def learn_of_base(self, found: CommitCases) -> None:
        if self.plan.against is None:
            return
        news = BaseCommit(doubts=found.doubts, lacking=found.lacking, unchanged=found.unchanged)
        if (hashes := found.hashes) is not None:
            ours = self.plan.cases
            redefined = (n for n in ours if not same_definition(hashes.get(n), ours[n].hash))
            added = (name for name in ours if name not in hashes)
            news = replace(
                news, added=tuple(added), redefined=tuple(redefined), removed=found.removed
            )
        self._set_base(self.plan.against, joined_bases([self.plan.base or BaseCommit(), news]))

    def go_without_base(self, why: str) -> None:
        """Judge by the stored counts. `why` completes "There is no base commit to run: "."""
        self._set_base(None, BaseCommit(absent=why))

    def sample(self, take: Take, *, parallel: int, planned: bool = True) -> None:
        """Take the planned trials that have no grade, and then those that the gate asks for."""

        def count_and_take(requests: Iterable[TrialRequest], number: int) -> None:
            self._asked_for += number
            take(requests, number)

        self._started = self.tally.trials
        if self._is_reopened:
            self._store_unfinished()
            # A new trial replaces an errored one.
            self._started -= sum(self.tally.outcome_of(r) == ERROR for r in self.untaken())
        self._stage = "replaying" if self._replay else self._stage
        take_extra_trials(self.replays, count_and_take)
        self._stage = "running"
        if planned and not self.stopped:
            self._forecast = self.forecast()
            count_and_take(self.untaken(), sum(1 for _ in self.untaken()))
        take_extra_trials(partial(self.next_trials, parallel=parallel), count_and_take)

    def likely_trials(self) -> int | None:
        """On both versions together, if nothing has changed. None if there is no base commit."""
        return self._current_sampler().forecast()

    def forecast(self) -> str:
        """A line on what the run is likely to cost. It is empty if there is no base commit."""
        trials = None if self._replay else self.likely_trials()
        return "" if trials is None else forecast_line(self.plan, trials, *trial_price(self.plan))

    def untaken(self) -> Iterator[TrialRequest]:
        """The planned trials, and the base's first ones, that have no grade yet."""
        return iter(self.owed(self._current_sampler().opening()))

    def owed(self, opening: Iterable[TrialRequest]) -> Iterable[TrialRequest]:
        """Those of a run's first trials that are still to be taken."""
        outcome_of = self.tally.outcome_of
        owed = (r for r in opening if outcome_of(r) not in (PASS, FAIL))
        if self._replay is None:
            return (request for request in owed if request not in self._unrepeatable)
        cases = self.tally.cases()
        return self._replay.affordable(
            request
            for request in owed
            if outcome_of(request) != ERROR
            if not (
                request.on_base and (found := cases[request.case].replay) and found.needs_no_base
            )
        )

    def next_trials(
        self,
        *,
        parallel: int,
        cases: Mapping[str, CaseResult] | None = None,
        only: str | None = None,
    ) -> list[TrialRequest]:
        """The next extra trials that the gate wants, judging by `cases` or else the counts so far.

        With `only`, they are just those that screen that one case against the base commit.
        """
        in_outage = self.tally.retry_refused and self.taken["error"] > self.taken["pass"]
        if self.stopped or in_outage:
            return []
        counts = self.tally.cases() if cases is None else cases
        sampler = self._current_sampler()
        if only is None:
            orders = sampler.further(counts, parallel=parallel, wants_round=self._wants_round)
        else:
            orders = sampler.screening(only, counts[only])
        self._stage = stage_of(orders, has_base=self.plan.against is not None) or self._stage
        requests = self._numbered(orders)
        return list(self._replay.affordable(requests)) if self._replay else requests

    def may_start(self, request: TrialRequest) -> bool:
        """Ask this once for each trial, just before it starts: it counts the trial as started."""
        spent = self.tally.spent.cost_usd or 0
        if cap := cap_reached(self.options, self._started, spent, self._share):
            self.stop(cap)
        if self.stopped:
            return False
        self._started += not ((play := self.play_for(request)) and play.recording)
        if self.plan.cases[request.case].side_effects is True:
            self.note_write(request)
        return True

    def note_write(self, request: TrialRequest) -> None:
        note_side_effect(self.folder, request)

    def keep_evidence(self, cases: Iterable[CaseEvidence]) -> None:
        """Store each case's input and expectation. For a case given twice, the first stays."""
        self._evidence.keep(cases)

    def add(self, trial: Trial) -> None:
        if self._purposes and (purpose := self._purposes.pop(trial.request, None)):
            trial = replace(trial, purpose=purpose)
        if self._replay:
            play = self.play_for(trial.request)
            self._started += bool(play and play.recording) and trial.is_live
            trial = self._replay.replayer.note(trial)
        is_counted = trial.phase not in REPLAY_PHASES
        # A replay that only compares the versions is kept if it is evidence, or cost something.
        is_evidence = trial.purpose or (trial.difference and not trial.on_base)
        if is_counted or is_evidence or (trial.live and trial.live.graders.requests):
            self._journal.append(self._evidence.storable(masked_data(trial)))
        if is_counted or trial.live:
            self.tally.add(trial)
        self._on_base += trial.on_base and is_counted
        self.taken[trial.outcome] += is_counted
        self._asked_for -= not is_counted
        if refusal := refusal_in(trial):
            self.stop(refusal)

    def stop(self, why: Stop) -> None:
        self.stopped = why

    def flag(self, *reasons: Reason) -> None:
        """Add reasons that the counts cannot show. Every later verdict on the run keeps them."""
        self._flags.update(dict.fromkeys(masked(reasons)))

    def remark(self, *notes: str) -> None:
        self._notes.update(dict.fromkeys(masked(notes)))

    def status(self) -> RunStatus:
        retries = sum(list(self.tally.retries_by_class.values()))
        failures, errors = self.taken["fail"], self.taken["error"]
        done = self.taken["pass"] + failures + errors
        on_base = self._on_base if self.plan.against else None
        counts = (done, self._asked_for, failures, errors, retries)
        return RunStatus(self._stage, *counts, on_base, self._forecast)

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        """Inside this, Ctrl-C and SIGTERM stop the run and keep its trials."""
        try:
            with terminate_as_interrupt(), needing_space():
                yield
        except KeyboardInterrupt:
            self.stop(INTERRUPTED)
        except UsageError as error:
            if advice := INTERRUPTED.reason(self._resume_command()).advice:
                error.problems.append(Problem("the run stopped", fix=advice))
            raise

    def finish(self) -> StoredRun:
        """Judge and store the run. If it was interrupted, it is then raised as `Interrupted`."""
        self._unfinished = None
        self._journal.close()
        self._note_list_prices()
        so_far = self.tally.spent.counted_into(self.plan)
        self.remark(*cap_notes(self.options.max_cost, so_far.cost_usd, so_far.cost_lacks))
        stop = [self.stopped.reason(self._resume_command())] if self.stopped else []
        if replay := self._replay:
            self.remark(*replay.notes())
            self.flag(*replay.reasons(self.plan))
            self.plan = replace(self.plan, replay=replay.report(self.tally))
        run = self._as_finished(*stop, *self._impurities(), *self._flags)
        stored = StoredRun(judge(run, self.criteria), self.folder)
        write_summary(self.folder, stored.summary)
        index_cases(self.folder)
        if replay:
            replay.finish(stored.summary)
        if self.stopped is INTERRUPTED:
            raise Interrupted(stored)
        return stored

    def _plan_with_replays(self) -> None:
        """The sampler takes each case's role from the plan, so that must say what replay found."""
        counted, planned = self.tally.cases(), self.plan.cases
        if any(counted[name].replay != case.replay for name, case in planned.items()):
            cases = {n: replace(case, replay=counted[n].replay) for n, case in planned.items()}
            self.plan = replace(self.plan, cases=cases)

    def _numbered(self, orders: Iterable[Order]) -> list[TrialRequest]:
        """Give each extra trial its number, and remember its purpose until it comes back."""
        requests, numbers = [], Counter[tuple[str, str]]()
        for name, phase, purpose in orders:
            numbers[name, phase] += 1
            repeat = self.tally.last_repeat(name, phase) + numbers[name, phase]
            requests.append(TrialRequest(name, repeat, phase))
            self._purposes[requests[-1]] = purpose
        return requests

    def _note_list_prices(self) -> None:
        """A limit on cost restates earlier figures at today's list prices. Only trials
        show which models the run uses, so its baseline is then gathered again."""
        models = self.tally.spent.targets_list_priced
        if not models or "cost_usd" not in self.plan.policies.gate.limits:
            return
        if (prices := list_prices(sorted(models))) != self.plan.list_prices:
            self.plan = replace(self.plan, list_prices=prices)
            again = criteria_for(self.plan, baseline=self.options.baseline, pool=self.options.pool)
            self.criteria = dataclasses.replace(self.criteria, metrics=again.metrics)

    def _set_base(self, commit: str | None, base: BaseCommit) -> None:
        """Store news of the base at once, since a resumed run may never start the base."""
        if (commit, base) != (self.plan.against, self.plan.base):
            self.plan = replace(self.plan, against=commit, base=base)
            if self._unfinished:
                write_summary(self.folder, replace(self._unfinished, against=commit, base=base))

    def _current_sampler(self) -> Sampler:
        """The sampler is made again whenever the plan or the criteria have changed."""
        if self._sampler.run is not self.plan or self._sampler.criteria is not self.criteria:
            self._sampler = Sampler(self.plan, self.criteria)
        return self._sampler

    def _wants_round(self) -> bool:
        has_limits = bool(self.criteria.policies.gate.limits)
        self._note_list_prices()
        return has_limits and limits_want_round(self.tally.counted_into(self.plan), self.criteria)

    def _open(self, folder: Path) -> None:
        self.folder, self._journal, self._opened = folder, Journal(folder), steady()
        self._evidence = EvidenceFile(folder, is_on=keeps_evidence(self.plan))

    def _store_unfinished(self) -> None:
        so_far = self.tally.counted_into(self.plan)
        plan = replace(so_far, flags=(UNFINISHED, *self.plan.flags), reasons=(UNFINISHED,))
        write_summary(self.folder, plan)
        self._unfinished = plan if plan.against else None

    def _as_finished(self, *flags: Reason) -> Summary:
        elapsed = (self.plan.seconds or 0) + steady() - self._opened
        counted = self.tally.counted_into(self.plan)
        self._catch_up()
        retries = self.ledger.total(
            self.tally.retries_by_class,
            all_seen=all(case.retries is not None for case in self.plan.cases.values()),
            budgeted=self.plan.origin != "import",
        )
        return replace(
            counted,
            flags=(*self.plan.flags, *flags),
            notes=tuple(dict.fromkeys((*counted.notes, *self._notes))),
            retries=retries,
            seconds=None if self.plan.origin == "import" else round(elapsed, 3),
        )

    def _impurities(self) -> list[Reason]:
        if not self.plan.policies.deterministic:
            return []
        return impurity_reasons(lambda: read_trials(self.folder), self.plan.active)

    def _resume_command(self) -> str | None:
        if self.plan.origin not in ("run", "oracle", "measure") or self.plan.asked.regraded:
            return None
        return f"nofluke run --resume {shlex.quote(shown(self.folder))}"

    def _settle_side_effects(self) -> None:
        """A trial that was cut off after it may have written something becomes an error."""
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
        """Bring the ledger up to the requests and retries that the trials record."""
        self.ledger.catch_up(self.tally.requests, self.tally.retries_by_class.total())

    def _renew_budget(self, *, was_crossed: bool) -> None:
        """A resumed run gets a new retry budget if it spent the first and has trials left."""
        self._catch_up()
        if (self.tally.retry_refused or self.ledger.crossed) and any(self.untaken()):
            self.ledger = self._new_ledger(self.tally.retries_by_class.total())
            self.plan = self.plan.with_asked(retries_before_resume=self.ledger.forgiven)
            self.tally.retry_refused = False
            self._catch_up()
        if self.tally.retry_refused and (was_crossed or not self.ledger.forgiven):
            self.ledger.refuse()
