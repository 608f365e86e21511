"""What the rules share in giving a reason: how to mark it as a symptom, and commands to quote."""

import re
import shlex
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath
from typing import Literal

from msgspec.structs import replace

from nofluke.model.criteria import Criteria
from nofluke.model.summary import Reason, Summary

Names = tuple[str, ...]

# How many cases a sentence describes one by one, and how many a quoted command names.
MOST_DESCRIBED = 3
_MOST_IN_A_COMMAND = 5

Trouble = Literal[
    "stop",  # the run was stopped, or crossed its retry budget
    "gaps",  # trials are missing, or too many errored
    "no_answer",  # there was a stop or there are gaps, and not one trial was graded
    "breakdown",  # nearly every trial ended in the same exception
]


class Symptom(Reason, frozen=True, kw_only=True):
    """A reason that tells the reader nothing new if the run has one of these kinds of trouble.

    One outage leaves every rule short of trials, and each would say so. The verdict marks such a
    reason as one that `follows`, or after a breakdown leaves it out.
    """

    of: tuple[Trouble, ...]


def cut_short(question: str, names: Names = ()) -> Reason:
    return Symptom(
        "incomplete",
        f"The run stopped before it could tell whether {question}.",
        names,
        "Fix any errors, or raise confirm_budget under [gate], --max-trials or --max-cost.",
        of=("stop", "gaps", "breakdown"),
    )


def is_about_a_limit(reason: Reason) -> bool:
    """A limit that both versions cross is `no_baseline` for no case. So is a fall of the suite."""
    return reason.rule == "limit" or (reason.rule == "no_baseline" and not reason.cases)


def with_remark_once(warnings: Iterable[str], remark: str) -> Iterator[str]:
    """Where several warnings end in the same remark, keep it in the first alone."""
    is_said = False
    for warning in warnings:
        yield warning.removesuffix(f" {remark}") if is_said else warning
        is_said |= warning.endswith(remark)


class Detail(str):
    """A sentence about a run's baseline that a short report can do without."""


class Excuse(str):
    """A warning that failures, or a move past a limit, are not held against the change."""


def in_brief(sentences: Iterable[str]) -> str:
    return " ".join(sentence for sentence in sentences if not isinstance(sentence, Detail))


def accept_step(names: Names = (), *, with_reason: bool = True) -> str:
    """The advice to accept these cases, or the whole run if there are none."""
    parts = ["nofluke accept", *_case_options(names), *(["--reason WHY"] if with_reason else [])]
    more = len(names) - _MOST_IN_A_COMMAND
    others = f" (add a --case for the other {more:,})" if more > 0 else ""
    return f"run `{' '.join(parts)}`{others} and commit the file"


def naming_the_run(reason: Reason, run: Summary) -> Reason:
    """CI's advice is pasted into another clone, whose latest run is not this one. And replayed
    trials can be accepted only with --case, so otherwise the advice is for a new run."""
    if reason.advice is None:
        return reason
    step = f"run `nofluke accept {run.run_id}" if run.ci else "run `nofluke accept"
    cases = (run.cases[name] for name in reason.cases or run.cases if name in run.cases)
    if "accept --case" not in reason.advice and any(case.replayed for case in cases):
        flag = "--nofluke-no-replay" if run.origin == "pytest" else "--no-replay"
        step = f"run the suite with {flag}, then run `nofluke accept"
    return replace(reason, advice=re.sub(r"run `nofluke accept(?=`| --)", step, reason.advice))


def step_if_intended(names: Names, criteria: Criteria) -> str:
    """`accept` changes only the project's own baseline, so it is no help under `--baseline RUN`."""
    return "give --baseline a later run" if criteria.source == "run" else accept_step(names)


def recheck_command(run: Summary, criteria: Criteria, names: Names) -> str | None:
    """The command, in backticks, that asks whether these red cases are fixed.

    Returns None if no command can: it takes a live target, and a branch that remembers the red.
    """
    if run.origin not in ("run", "pytest") or criteria.source == "run" or run.branch is None:
        return None
    if len(names) > _MOST_IN_A_COMMAND:
        names = ()  # run the whole suite
    if run.origin == "pytest":
        return f"`{shlex.join(['pytest', '--nofluke', *names])}`"
    file = run.asked.file or ""
    path = PurePosixPath(run.suite_dir or ".", "" if file == "nofluke.toml" else file)
    suite = [shlex.quote(str(path))] if path.parts else []
    return f"`{' '.join(['nofluke run', *suite, *_case_options(names)])}`"


def _case_options(names: Names) -> list[str]:
    return [f"--case {shlex.quote(name)}" for name in names[:_MOST_IN_A_COMMAND]]
