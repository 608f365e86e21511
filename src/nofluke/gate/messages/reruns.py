"""Code that ran, or a run that was judged, before."""

from nofluke.gate import causes
from nofluke.gate.messages.wording import sentence
from nofluke.model.findings import EarlierAttempt
from nofluke.model.words import counted, listed, percent


@sentence.register
def _ran_before(caution: causes.RanBefore) -> str:
    each = [_described(attempt) for attempt in reversed(caution.attempts)]
    counts = (
        " A red one counts until all the attempts together clear it." if caution.any_counts else ""
    )
    return f"The same code ran {counted(len(each), 'time')} before: {listed(each)}.{counts}"


def _described(attempt: EarlierAttempt) -> str:
    name = f"attempt {attempt.attempt}, run" if attempt.attempt else "run"
    rate = "unfinished" if attempt.pass_rate is None else percent(attempt.pass_rate)
    return f"{name} {attempt.run_id} ({attempt.verdict}, {rate})"


@sentence.register
def _attempts_missing(caution: causes.AttemptsMissing) -> str:
    missing = [str(number) for number in caution.missing]
    which = "attempt" if len(missing) == 1 else "attempts"
    return (
        f"This is CI attempt {caution.attempt}, not a first try, and the record of earlier "
        f"{which} {listed(missing)} is missing: a failure there is not counted here."
    )


@sentence.register
def _stored_findings_stand(caution: causes.StoredFindingsStand) -> str:
    return (
        "The baseline that first judged this run is not in use here, and what it showed still "
        "stands. To judge it afresh, give --baseline a run."
    )
