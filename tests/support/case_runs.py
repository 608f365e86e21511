"""Store runs that have inputs, steps and answers to look at."""

from support.stored_runs import NASTY, OUTCOMES, start

from nofluke.model.trial import CaseEvidence, CheckResult, Step, Trial

ASKED = "How long does a refund take?"
ARABIC = "\u0643\u0645 \u064a\u0633\u062a\u063a\u0631\u0642\u061f"
_LINES = "".join(f"Clause {number} is as it was.\n" for number in range(1000))


def refund_trial(repeat, outcome, phase="planned"):
    query, days = ("refunds", "10") if outcome == "pass" else ("delivery", "5-7")
    output = f"Ticket {'#' * repeat}: it takes {days} days."
    steps = (Step("user", ASKED), Step("tool", f"{days} days", "search_policy", {"query": query}))
    check = CheckResult("must_contain", outcome, 'to contain "10 days"', output)
    return Trial("refund", repeat, outcome, phase, output=output, checks=(check,), steps=steps)


def debugged_runs():
    """In `new`, a pull request, `refund` and `long` regress, and the score of `tone` falls."""
    for number, label in enumerate(("old", "new"), 1):
        is_old = label == "old"
        outcomes = {
            "refund": "P" * 10 if is_old else "FFFFFFFPPP",
            "long": "P" * 8 if is_old else "F" * 8,
        }
        outcomes |= {"arabic": "P", "tone": "P"}
        about = {"label": label, "branch": "main" if is_old else "change"}
        owner = start(number, outcomes, definitions={"refund": {"tags": ("policy",)}}, **about)
        owner.keep_evidence(
            [
                CaseEvidence("refund", ASKED, {"must_contain": ["10 days"]}),
                CaseEvidence("long", "Write it all.", {"must_contain": ["only-expected"]}),
                CaseEvidence("arabic", ARABIC),
                CaseEvidence("tone", "Can you help?"),
            ]
        )
        for repeat, letter in enumerate(outcomes["refund"], 1):
            owner.add(refund_trial(repeat, OUTCOMES[letter]))
        for repeat, letter in enumerate(outcomes["long"], 1):
            middle = "" if is_old else "Here in the\nmiddle.\n"
            owner.add(Trial("long", repeat, OUTCOMES[letter], output=_LINES + middle + _LINES))
        owner.add(Trial("arabic", 1, "pass", output=ARABIC))
        output, score = ("Gladly.", 0.9) if is_old else ("No.", 0.2)
        owner.add(Trial("tone", 1, "pass", output=output, score=score))
        owner.finish()


def hostile_runs():
    """Each hostile text is a case's id, and is in all that the case stores."""
    for number, outcome in ((1, "pass"), (2, "fail")):
        owner = start(number, dict.fromkeys(NASTY, "P"), label=NASTY[number - 1])
        owner.keep_evidence(CaseEvidence(text, text, {text: text}) for text in NASTY)
        for text in NASTY:
            said = f"{text} {outcome}"
            found = {
                "output": said,
                "steps": (Step("user", text), Step("tool", said, text, {text: text})),
                "checks": (CheckResult(text, outcome, text, text),),
                "metrics": {NASTY[0]: number},
                "stop_reason": text,
            }
            owner.add(Trial(text, 1, outcome, **found))
        owner.finish()
