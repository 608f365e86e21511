"""What holds for the reasons and warnings of every rule."""

from datetime import date

from support.made_runs import case, gated, run_of

from nofluke.gate.against.rules import SHARED_STATE, fails_on_both, fell_on_both
from nofluke.gate.reasons import with_remark_once
from nofluke.model.case import Quarantine
from nofluke.model.summary import Crash, Reason, Regression

BAR = {"gate": {"min_pass_rate": 0.9}}


def test_warnings_of_one_kind_share_their_long_remark():
    fall = Regression("a", 1.0, 0.0, 9, 9, 0, 9)
    warnings = [
        fell_on_both((fall,), "abc", blocks_next=False),
        fails_on_both(("b",), are_new=True),
        fails_on_both(("c",), are_new=False),
    ]

    said = with_remark_once(warnings, SHARED_STATE)

    assert ['against = "none"' in text for text in said] == [True, False, False]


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
