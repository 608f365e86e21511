"""Count trials into a run's summary as they end, without keeping them."""

import re
import sys
from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from nofluke.gate.counts import counts_of, less, with_outcomes
from nofluke.gate.metrics.tally import MetricTally
from nofluke.gate.spending import Spending
from nofluke.model.stop_reasons import is_cut_off
from nofluke.model.summary import (
    ERROR,
    FAIL,
    MISSING,
    NO_TRIALS,
    PASS,
    CaseReplay,
    CaseResult,
    Counts,
    Crash,
    Score,
    Summary,
)
from nofluke.model.trial import (
    BASE_PHASES,
    COUNTED_IN,
    REPLAY_PHASES,
    RETRIED,
    Phase,
    Purpose,
    Trial,
    TrialRequest,
)
from nofluke.model.words import counted, listed

_LETTERS = {"pass": PASS, "fail": FAIL, "error": ERROR}
_MOST_SHARED = 4096
_MOST_CLASSES = 20
_UNTRIED: dict[str, Any] = {
    **dict.fromkeys(("passes", "failures", "errors", "raised", "base_raised"), 0),
    **dict.fromkeys(COUNTED_IN.values(), NO_TRIALS),
    **dict.fromkeys(("pairs", "base_pairs", "replayed_extra"), NO_TRIALS),
    **dict.fromkeys(("rounds", "base_rounds"), ""),
    "crash": None,
    "replayed": (),
}
_CUT_OFF = "cut off before the end"
_AT_MAX_TURNS = "simulated conversations reached max_turns"
_MANY_AT_MAX_TURNS = 0.2

_OUR_MESSAGE = re.compile(r"The target raised (\w{1,60})\b|The command exited with (-?\d+)")
_HELPER = re.compile(r"The (simulated user|fixture) ")
_CLASS = re.compile(r"(?:[\w.]+\.)?([A-Z]\w{0,50}(?:Error|Exception))\b")
# What test frameworks raise for a wrong answer.
_ASSERTION = re.compile(r"assert|expect|comparison|xunit\.sdk", re.IGNORECASE)
_LABEL = re.compile(r"[A-Za-z][A-Za-z_]{1,29}")


class _OpenCase:
    """A case's counts while its trials are coming in."""

    __slots__ = ("crash", "outcomes", "retries", "score", "scored", "splits")

    def __init__(self, case: CaseResult) -> None:
        self.outcomes = bytearray(case.outcomes, "ascii")
        self.retries, self.crash = case.retries or 0, case.crash
        before = case.score or Score(None, 0, 0)
        self.scored = before.scored
        self.score = (before.mean or 0.0) * before.scored
        self.splits = None
        if before.disagreement is not None:
            self.splits = round(before.disagreement * before.scored)

    def add_score(self, score: float, trial: Trial) -> None:
        self.score += score
        self.scored += 1
        if splits := [check.split for check in trial.checks if check.split is not None]:
            self.splits = (self.splits or 0) + any(splits)

    def add_crash(self, exception: str) -> None:
        before = self.crash or Crash(exception, 0)
        self.crash = Crash(before.exception, before.trials + (before.exception == exception))

    def mean_score(self) -> Score:
        splits = None if self.splits is None else self.splits / self.scored
        return Score(self.score / self.scored, self.scored, len(self.outcomes), splits)


class Tally:
    """The counts, spending and metrics of a run's trials so far.

    A later trial with the same case, phase and repeat replaces an errored one, as on a resume, but
    never a graded one. What every trial spent stays counted. If a case's `retries` is None in the
    plan it stays None, since its source cannot show retries.
    """

    def __init__(self, plan: Mapping[str, CaseResult], limited: Container[str] = ()) -> None:
        self._cases = dict(plan)
        self._open: dict[str, _OpenCase] = {}
        self._extra: dict[str, dict[Phase, dict[int, str]]] = defaultdict(dict)
        self._purposes: dict[str, dict[tuple[Phase, Purpose], set[int]]] = defaultdict(dict)
        self._raised = Counter[tuple[str, bool]]()
        self._error_classes: dict[TrialRequest, str] = {}
        self._shared: dict[CaseResult, CaseResult] = {}
        self._metrics = MetricTally(len(plan), limited)
        self._has_limits = bool(limited)
        self._cut_off = Counter[tuple[str, str]]()
        self._endings = Counter[tuple[str, str]]()
        self._replayed: dict[str, list[TrialRequest]] = defaultdict(list)
        self._kept: dict[str, CaseResult] = {}
        self.trials = self.wholly_replayed = 0
        self.requests = 0
        self.retries_by_class = Counter[str]()
        self.retry_refused = False
        self.spent = Spending()

    def add(self, trial: Trial) -> None:
        if (case := self._open.get(trial.case)) is None:
            case = self._open[trial.case] = _OpenCase(self._cases[trial.case])
        case.retries += self._add_spending(trial)
        if trial.phase in REPLAY_PHASES:
            if trial.outcome != "error":
                self._metrics.add(trial)
            return
        before = self.outcome_of(trial.request)
        if before in (PASS, FAIL):
            return
        self.trials += before != ERROR and trial.is_live
        self.wholly_replayed += not trial.is_live
        if trial.replayed:
            self._replayed[trial.case].append(trial.request)
        letter = _LETTERS[trial.outcome]
        if (why := trial.stop_reason) and not trial.on_base and is_cut_off(why, trial.output):
            self._cut_off[trial.case, why] += 1
        if trial.ended in ("user_done", "max_turns") and not trial.on_base:
            self._endings[trial.case, trial.ended] += 1
        if letter != ERROR:
            self._metrics.add(trial)
        if trial.raised and letter == FAIL:
            self._raised[trial.case, trial.on_base] += 1
        if trial.phase != "planned":
            self._extra[trial.case].setdefault(trial.phase, {})[trial.repeat] = letter
            if trial.purpose:
                purposes = self._purposes[trial.case]
                purposes.setdefault((trial.phase, trial.purpose), set()).add(trial.repeat)
            return
        case.outcomes[trial.repeat - 1] = ord(letter)
        if letter == ERROR:
            self._error_classes[trial.request] = sys.intern(error_class(trial))
        elif before == ERROR:
            self._error_classes.pop(trial.request, None)
        if letter == FAIL and trial.message and (exception := exception_in(trial)):
            case.add_crash(exception)
        if trial.score is not None and letter != ERROR:
            case.add_score(trial.score, trial)
        if trial.repeat == len(case.outcomes):
            self._close(trial.case, self._open.pop(trial.case))

    def settle(self, name: str, replay: CaseReplay, kept: CaseResult | None = None) -> None:
        """Record what replay showed of a case. The extra trials of a `kept` result stand in for
        those that were replayed."""
        self._cases[name] = replace(self._cases[name], replay=replay)
        if kept:
            self._kept[name] = kept
            self._open.setdefault(name, _OpenCase(self._cases[name]))

    def outcome_of(self, request: TrialRequest) -> str | None:
        if request.phase != "planned":
            return self._extra.get(request.case, {}).get(request.phase, {}).get(request.repeat)
        if (case := self._open.get(request.case)) is None:
            return self._cases[request.case].outcomes[request.repeat - 1]
        return chr(case.outcomes[request.repeat - 1])

    def last_repeat(self, name: str, phase: Phase) -> int:
        """The highest repeat number taken in a phase of extra trials. A killed run can leave gaps,
        so this may be more than the number of trials."""
        return max(self._extra.get(name, {}).get(phase, ()), default=0)

    def cases(self) -> dict[str, CaseResult]:
        """The counts so far. Cheap to call again and again; do not change the result."""
        while self._open:
            self._close(*self._open.popitem())
        return self._cases

    def replan(self, plan: Mapping[str, CaseResult]) -> None:
        """Switch to another plan. It must have room for every trial taken of the cases it keeps."""
        so_far = self.cases()
        self._cases = {
            name: _replanned(so_far[name], case) if name in so_far else case
            for name, case in plan.items()
        }

    def counted_into(self, plan: Summary) -> Summary:
        """The planned run with the counts so far filled in."""
        cases = self.cases()
        classes = Counter(
            kind
            for request, kind in self._error_classes.items()
            if request.case in cases and not cases[request.case].quarantined
        )
        plan = self.spent.counted_into(plan)
        others = (note for note in plan.notes if not (_CUT_OFF in note or _AT_MAX_TURNS in note))
        return replace(
            plan,
            cases=cases,
            errors_by_class=dict(classes.most_common(_MOST_CLASSES)),
            notes=(*others, *_notes_on_endings(self._cut_off, self._endings)),
            trials=self.trials,
            case_metrics=self._metrics.so_far(cases),
        )

    def _add_spending(self, trial: Trial) -> int:
        """Add what the trial spent, and return its number of retries."""
        retries = 0
        for attempt in trial.attempts:
            if attempt.decision in RETRIED:
                retries += 1
                self.retries_by_class[attempt.fault or "unknown"] += 1
            self.retry_refused |= attempt.decision == "budget_spent"
        if trial.is_live:
            self.requests += max(1, len(trial.attempts) - retries)
        self.spent.add(trial)
        return retries

    def _close(self, name: str, so_far: _OpenCase) -> None:
        """Turn a case's running counts into its result."""
        case, outcomes = self._cases[name], so_far.outcomes.decode()
        extra: dict[str, Any] = {
            COUNTED_IN[phase]: counts_of("".join(letters.values()))
            for phase, letters in self._extra.get(name, {}).items()
        }
        for (phase, purpose), repeats in self._purposes.get(name, {}).items():
            letters = "".join(self._extra[name][phase][repeat] for repeat in sorted(repeats))
            side = "base_" if phase in BASE_PHASES else ""
            extra[f"{side}{purpose}s"] = counts_of(letters) if purpose == "pair" else letters
        if self._raised:
            extra["raised"] = self._raised[name, False]
            extra["base_raised"] = self._raised[name, True]
        if replayed := self._replayed.get(name):
            extra["replayed"] = tuple(sorted({r.repeat for r in replayed if r.phase == "planned"}))
            further = (self.outcome_of(r) or "" for r in replayed if r.phase != "planned")
            extra["replayed_extra"] = counts_of("".join(further))
        if kept := self._kept.get(name):
            extra = _with_kept(extra, kept, with_rounds=not self._has_limits)
        case = with_outcomes(
            case,
            outcomes,
            retries=None if case.retries is None else so_far.retries,
            crash=so_far.crash,
            score=so_far.mean_score() if so_far.scored else case.score,
            **extra,
        )
        # Most cases of a large imported table end with equal results. Sharing one object for
        # them saves memory.
        if case.hash is None and len(self._shared) < _MOST_SHARED:
            self._shared.setdefault(case, case)
        self._cases[name] = self._shared.get(case, case) if self._shared else case


def _with_kept(today: dict[str, Any], kept: CaseResult, *, with_rounds: bool) -> dict[str, Any]:
    """Today's extra trials, after an earlier push's. A limit needs its rounds' figures, which were
    not kept, so then the rounds are taken again."""
    if not with_rounds:
        kept = replace(
            kept,
            confirmation=less(kept.confirmation, counts_of(kept.rounds)),
            base_confirmation=less(kept.base_confirmation, counts_of(kept.base_rounds)),
            rounds="",
            base_rounds="",
        )
    joined = {
        name: getattr(kept, name) + today.get(name, _UNTRIED[name])
        for name in (*COUNTED_IN.values(), "pairs", "base_pairs", "rounds", "base_rounds")
    }
    joined["confirmation"] = less(joined["confirmation"], today.get("replayed_extra", Counts()))
    raised = {"raised": kept.raised, "base_raised": kept.base_raised}
    return today | joined | raised | {"replayed_extra": kept.confirmation}


def untried(case: CaseResult) -> CaseResult:
    """The case as it was planned, for counting its journal afresh."""
    score = case.score and Score(None, 0, case.planned)
    retries = None if case.retries is None else 0
    return replace(case, outcomes=MISSING * case.planned, score=score, retries=retries, **_UNTRIED)


def _replanned(so_far: CaseResult, planned: CaseResult) -> CaseResult:
    return replace(
        so_far,
        outcomes=so_far.outcomes.ljust(planned.planned, MISSING)[: planned.planned],
        score=so_far.score and replace(so_far.score, of=planned.planned),
        retries=None if planned.retries is None else so_far.retries,
        hash=planned.hash,
        must_pass=planned.must_pass,
        confirm=planned.confirm,
        copies=planned.copies,
    )


def _notes_on_endings(
    cut_off: Counter[tuple[str, str]], conversations: Counter[tuple[str, str]]
) -> Iterator[str]:
    """Replies and simulated conversations are both counted by case and by why they ended."""
    if cut_off:
        cases, reasons = (sorted(set(column)) for column in zip(*cut_off, strict=True))
        yield (
            f"{counted(cut_off.total(), 'reply was', 'replies were')} {_CUT_OFF}, in "
            f"{listed(cases)} (stop reason: {listed(reasons)}). Such a reply cannot pass a check "
            "that something is absent. If it ran out of tokens, raise max_tokens."
        )
    unfinished = {case: count for (case, why), count in conversations.items() if why == "max_turns"}
    if unfinished and sum(unfinished.values()) >= _MANY_AT_MAX_TURNS * conversations.total():
        yield (
            f"{sum(unfinished.values())} of {conversations.total()} {_AT_MAX_TURNS}, in "
            f"{listed(sorted(unfinished))}, and were graded as they stood. Read one with `nofluke "
            "show`: the agent may go in circles, or the goal may need more turns."
        )


# What kept a trial from giving an answer, in words that are safe for a summary to hold


def exception_in(trial: Trial) -> str | None:
    """The class of the exception that a trial ended in, unless that was an assertion."""
    message = trial.message or ""
    if ours := _OUR_MESSAGE.match(message):
        name = ours[1] or f"exit code {ours[2]}"
        return None if _ASSERTION.search(name) else name
    found = _CLASS.match(message)
    return found[1] if found and not _ASSERTION.search(found[0]) else None


def error_class(trial: Trial) -> str:
    """What kind of error a trial had: a transport fault's class, a check's name, another tool's
    label or an exception's class."""
    if trial.attempts and (fault := trial.attempts[-1].fault):
        return fault
    if check := next((each for each in trial.checks if each.outcome == "error"), None):
        return f"{check.check} check"
    if helper := _HELPER.match(trial.message or ""):
        return helper[1]
    if trial.message and _LABEL.fullmatch(trial.message):
        return trial.message
    return exception_in(trial) or "other"
