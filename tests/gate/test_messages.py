"""What holds for the reasons and warnings of every rule."""

from datetime import date

from support.made_runs import case, gated, run_of

from nofluke.model.case import Quarantine
from nofluke.model.summary import Crash, Reason

BAR = {"gate": {"min_pass_rate": 0.9}}


def test_only_the_first_ended_quarantine_says_what_to_do():
    entry = Quarantine("team", "wrong_label", "why", date(2000, 1, 1), date(2000, 1, 9))
    run = gated(run_of(dict.fromkeys("ab", case("PPP", quarantine=entry))))

    assert ["quarantine add" in warning for warning in run.warnings] == [True, False]


def test_a_reason_that_a_stop_explains_is_stored_as_a_plain_one_that_follows():
    stop = Reason("incomplete", "The key was refused.", ())
    run = gated(run_of({"a": "P--", "b": case("E--", must_pass=True)}, config=BAR, flags=(stop,)))

    assert [reason for reason in run.reasons if not reason.follows] == [stop]
    assert [type(reason) for reason in run.reasons] == [Reason] * 5


def test_after_a_breakdown_no_other_rule_says_that_errors_could_decide_it():
    crashed = case("FFF", must_pass=True, crash=Crash("KeyError", 3))

    [reason] = gated(run_of(dict.fromkeys("ab", crashed), config=BAR)).reasons

    assert "ended in KeyError" in reason.message
