"""A run's planned trials by tag, by check and by error."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from nofluke.analysis.case_study import error_of, without_incidentals
from nofluke.gate.measure import pass_rate
from nofluke.model.summary import ERROR, CaseResult, Summary
from nofluke.model.trial import Trial


class PartRate(NamedTuple):
    """The pass rate of a group, a tag or a check, over `size` cases or, for a check, trials."""

    name: str
    rate: float
    size: int


class SharedError(NamedTuple):
    """One example's `text`, and all the trials and cases that ended alike."""

    text: str
    trials: int
    cases: list[str]


class Overview(NamedTuple):
    """The lowest rates and the commonest errors come first."""

    groups: list[PartRate]
    tags: list[PartRate]
    checks: list[PartRate]
    errors: list[SharedError]


def overview_of(run: Summary, trials: Iterable[Trial]) -> Overview:
    active, passes, graded = run.active, Counter[str](), Counter[str]()
    examples: dict[str, str] = {}
    ended_in: dict[str, dict[tuple[str, int], None]] = defaultdict(dict)
    for trial in trials:
        if trial.phase != "planned" or trial.case not in active:
            continue
        # A resume may have graded a trial that was an error at first.
        letter = active[trial.case].outcomes[trial.repeat - 1 : trial.repeat]
        if (error := error_of(trial)) and (trial.outcome == "error") == (letter == ERROR):
            examples.setdefault(key := without_incidentals(error), error)
            ended_in[key][trial.case, trial.repeat] = None
        checks = [check for check in trial.checks if check.blocking and trial.outcome != "error"]
        graded.update(names := {check.check for check in checks})
        passes.update(names - {check.check for check in checks if check.outcome != "pass"})
    errors = (
        SharedError(examples[key], len(ended), list(dict.fromkeys(case for case, _ in ended)))
        for key, ended in ended_in.items()
    )
    return Overview(
        _rates((case.group, case) for case in active.values() if case.group),
        _rates((tag, case) for case in active.values() for tag in case.tags),
        _worst_first(PartRate(name, passes[name] / size, size) for name, size in graded.items()),
        sorted((error for error in errors if error.cases[1:]), key=lambda error: -error.trials),
    )


def _rates(members: Iterable[tuple[str, CaseResult]]) -> list[PartRate]:
    parts = defaultdict(list)
    for name, case in members:
        if case.counts.graded:
            parts[name].append(case)
    return _worst_first(PartRate(n, pass_rate(c).mean or 0.0, len(c)) for n, c in parts.items())


def _worst_first(rates: Iterable[PartRate]) -> list[PartRate]:
    return sorted(rates, key=lambda part: (part.rate, part.name))
