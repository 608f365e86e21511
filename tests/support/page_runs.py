"""Store runs for which a page has to show what differs."""

import random
from itertools import product

from support.case_runs import ARABIC
from support.stored_runs import OUTCOMES, start

from nofluke.model.recording import Difference
from nofluke.model.summary import CaseReplay, Counts, Fingerprint, ReplayReport
from nofluke.model.trial import CaseEvidence, CheckResult, LivePart, Trial

LONG = "We looked into it with care. " * 21 + "It takes {} days. " + "Do write to us again. " * 28
UNCHANGED = {"replay": CaseReplay("unchanged")}


def measured_runs():
    """After a prompt edit, `rose` goes from 6 of 10 to 10 of 10."""
    for number, label in enumerate(("old", "new"), 1):
        outcomes = {"rose": "PPPPPPFFFF" if label == "old" else "P" * 10, "-dash": "P", ARABIC: "P"}
        code = {"fingerprint": Fingerprint(label), "code_files": {"system.md": label}}
        owner = start(number, outcomes, label=label, origin="measure", **code)
        asked = ("How long?", "My refund is late", "A late refund")
        owner.keep_evidence(map(CaseEvidence, outcomes, asked))
        for name, letters in outcomes.items():
            for repeat, letter in enumerate(letters, 1):
                output = LONG.format("10" if letter == "P" else "5-7") if name == "rose" else "ok"
                owner.add(Trial(name, repeat, OUTCOMES[letter], output=output))
        owner.finish()


def refused_runs():
    """Two runs of one commit, under other settings, in which 32 of 40 trials get HTTP 400."""
    outcomes = {f"case-{number}": "PPPP" for number in range(10)}
    tags = {name: {"tags": ("early" if name > "case-5" else "late",)} for name in outcomes}
    for number in (1, 2):
        about = {"commit": "same", "fingerprint": Fingerprint("code", str(number))}
        owner = start(number, outcomes, definitions=tags, bar=None, **about)
        owner.keep_evidence(CaseEvidence(name, f"Question {name[-1]}?") for name in outcomes)
        for name, repeat in product(outcomes, range(1, 5)):
            message = (
                f"The target raised ResponseError: HTTP 400: unknown field (req-{name}-{repeat})"
            )
            checks = (CheckResult("equals", "pass"),)
            owner.add(
                Trial(name, repeat, "fail", message=message, raised=True)
                if name < "case-8"
                else Trial(name, repeat, "pass", output="ok", checks=checks, score=0.8)
            )
        owner.finish()


def dearer_runs(*, with_replay=False):
    """Two cases get dearer at the fourth of eight commits. With replay, only they are then live."""
    draw, outcomes = random.Random(0), {f"case-{number}": "PPP" for number in range(12)}
    for number in range(8):
        dearer = {"case-4", "case-9"} if number >= 3 else set()
        live = outcomes if number == 0 or not with_replay else dearer if number == 3 else ()
        definitions = {name: UNCHANGED for name in outcomes if name not in live}
        owner = start(number, outcomes, definitions=definitions, bar=1)
        for name, repeat in product(outcomes, (1, 2, 3)):
            cost = (0.04 if name in dearer else 0.01) * draw.uniform(0.9, 1.1)
            how = {} if name in live else {"replayed": True, "live": LivePart()}
            owner.add(Trial(name, repeat, "pass", cost_usd=cost, seconds=2.0, **how))
        owner.finish()


def replayed_run():
    """`parsed` fails on the same replies, and `prompted` sends another request."""
    outcomes = dict.fromkeys(("parsed", "prompted", "same"), "PP")
    definitions = {
        "parsed": {"replay": CaseReplay("changed", base_on_same_replies=Counts(2))},
        "prompted": {"replay": CaseReplay("changed")},
        "same": UNCHANGED,
    }
    report = ReplayReport(("same",), ("parsed", "prompted"), (), 4)
    owner = start(1, outcomes, definitions=definitions, replay=report)
    replayed = {"replayed": True, "live": LivePart(), "cost_usd": 0.01}
    difference = Difference(2, "the messages", "system:\nBe kind.", "system:\nBe curt.")
    owner.add(
        Trial("parsed", 7, "pass", "reference_replay", output="10 days", purpose="pair", **replayed)
    )
    owner.add(Trial("parsed", 1, "fail", "replay", output="ten days", purpose="pair", **replayed))
    for repeat in (1, 2):
        owner.add(Trial("parsed", repeat, "fail", output="ten days", **replayed))
        owner.add(Trial("prompted", repeat, "pass", output="No.", difference=difference))
        owner.add(Trial("same", repeat, "pass", output="ok", **replayed))
    return owner.finish()
