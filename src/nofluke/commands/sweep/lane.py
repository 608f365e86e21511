"""One variant while its sweep runs: its run's owner, and whether it is giving answers at all."""

from collections import Counter
from itertools import takewhile

from nofluke.commands.suite_run.planning import Plan
from nofluke.gate.samples import every_trial
from nofluke.gate.trouble import exception_in
from nofluke.lifecycle.owner import RunOwner
from nofluke.lifecycle.stopping import Stop
from nofluke.model.summary import FAIL, PASS
from nofluke.model.trial import Trial, TrialRequest
from nofluke.model.words import counted, shortened
from nofluke.store.journal import read_trials

_UNANSWERED_IN_A_ROW = 10
_FEWEST_FOR_A_LOST_ROUND = 5


class Lane:
    """A target that raises has failed that trial. One that does little else is broken, and like
    one in an outage it leaves the sweep without having lost."""

    def __init__(self, plan: Plan, owner: RunOwner) -> None:
        self.plan, self.owner = plan, owner
        self.outcomes = Counter[str]()
        self.rounds_taken = 0
        self._raised = Counter[int]()
        self._in_a_row, self._last_trouble = 0, ""

    @property
    def trouble(self) -> str | None:
        """Why it left the sweep. The target's own words stay out of the shared summary."""
        if self.owner.stopped is None:
            return None
        return f"{self.owner.stopped.message} {shortened(self._last_trouble, 300)}".strip()

    def catch_up(self) -> None:
        """After a resume. Errored trials are taken again, so they hold nothing against it."""
        for trial in read_trials(self.owner.folder):
            if trial.outcome != "error":
                self._watch(trial)

    def add(self, trial: Trial) -> None:
        self.owner.add(trial)
        self._watch(trial)

    def untaken(self, round_number: int) -> list[TrialRequest]:
        if round_number <= self.rounds_taken:
            return []
        so_far = takewhile(lambda request: request.repeat <= round_number, self.owner.untaken())
        return [request for request in so_far if request.repeat == round_number]

    def passed(self, round_number: int) -> list[bool | None]:
        requests = (TrialRequest(name, round_number) for name in self.plan.run.active)
        letters = map(self.owner.tally.outcome_of, requests)
        return [letter == PASS if letter in (PASS, FAIL) else None for letter in letters]

    def end_round(self, round_number: int) -> None:
        self.rounds_taken = max(self.rounds_taken, round_number)
        results = self.passed(round_number)
        cases, errors = len(results), results.count(None)
        unanswered = errors + self._raised[round_number]
        never_answered = self._in_a_row == self.outcomes.total()
        mostly_lost = errors > cases / 2 or unanswered >= 0.9 * cases
        if never_answered or (mostly_lost and unanswered >= _FEWEST_FOR_A_LOST_ROUND):
            self._give_up(f"{unanswered:,} of {counted(cases, 'trial')} in round {round_number}")

    def failed_must_pass(self) -> bool:
        cases = self.owner.tally.cases().values()
        return any(case.must_pass and every_trial(case).failures for case in cases)

    def unchecked_must_pass(self) -> list[TrialRequest]:
        """An early win must not spare a variant the trials of these that a run would take."""
        return [
            TrialRequest(name, case.confirmation.total + number, "confirmation")
            for name, case in self.owner.tally.cases().items()
            if case.must_pass and case.confirm
            for number in range(1, case.planned - every_trial(case).graded + 1)
        ]

    def _watch(self, trial: Trial) -> None:
        self.outcomes[trial.outcome] += 1
        raised = trial.outcome == "fail" and exception_in(trial) is not None
        self._raised[trial.repeat] += raised and trial.phase == "planned"
        if trial.outcome != "error" and not raised:
            self._in_a_row = 0
            return
        self._in_a_row += 1
        said = (trial.message, *(check.got for check in trial.checks if check.outcome == "error"))
        self._last_trouble = next(filter(None, said), self._last_trouble)
        if self._in_a_row >= _UNANSWERED_IN_A_ROW:
            self._give_up(f"{self._in_a_row} trials in a row")

    def _give_up(self, which: str) -> None:
        if not self.owner.stopped:
            self.owner.stop(Stop(f"{which} gave no answer to grade."))
