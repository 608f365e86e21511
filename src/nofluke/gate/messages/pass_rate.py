"""The minimum pass rate, and cases that must always pass."""

from nofluke.gate import causes
from nofluke.gate.messages.wording import Words, sentence, words
from nofluke.model.words import counted, percent

_FIX_IT = "Fix it. Running again does not help: a later pass cancels no failure."
_GRADE_THEM = "Fix what kept those trials from giving an answer, then run again."


@words.register
def _under_bar(cause: causes.UnderBar) -> Words:
    even_if = (
        ", even if every trial that errored or did not run had passed" if cause.has_ungraded else ""
    )
    return Words(
        f"The pass rate of {percent(cause.rate)} is under the minimum of {percent(cause.bar)}"
        f"{even_if}.",
        "Fix the failing cases. Running again would only try your luck.",
    )


@words.register
def _ungraded_decide_bar(cause: causes.UngradedDecideBar) -> Words:
    return Words(
        f"Trials that errored or did not run could decide it: the pass rate lies between "
        f"{percent(cause.worst)} and {percent(cause.best)}, and the minimum is "
        f"{percent(cause.bar)}.",
        _GRADE_THEM,
    )


@words.register
def _pooled_under_bar(cause: causes.PooledUnderBar) -> Words:
    return Words(
        f"An earlier attempt was under the minimum of {percent(cause.bar)}. Over "
        f"{counted(cause.attempts, 'attempt')} the pass rate is {percent(cause.rate)}, "
        f"and it takes {percent(cause.needed)} to clear that.",
        "Fix the failing cases. A re-run adds to the evidence and does not replace it.",
    )


@sentence.register
def _bar_inside_noise(caution: causes.BarInsideNoise) -> str:
    return (
        f"min_pass_rate ({percent(caution.bar)}) sits inside the noise: this suite passes about "
        f"{percent(caution.rate)}, give or take {caution.sd * 100:.1f} points from run to run, so "
        "chance can decide the verdict. `nofluke advise` suggests a minimum and repeats."
    )


def _required(cause: causes.Cause) -> str:
    return f"{counted(len(cause.cases), 'case')} that must always pass"


@words.register
def _must_pass_failed(cause: causes.MustPassFailed) -> Words:
    return Words(f"{_required(cause)} failed.", _FIX_IT)


@words.register
def _must_pass_failed_earlier(cause: causes.MustPassFailedEarlier) -> Words:
    return Words(f"{_required(cause)} failed in an earlier attempt.", _FIX_IT)


@words.register
def _must_pass_ungraded(cause: causes.MustPassUngraded) -> Words:
    return Words(f"{_required(cause)} had a trial that errored or did not run.", _GRADE_THEM)
