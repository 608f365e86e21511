"""Store runs of a simulated support agent. Only its answers are simulated, from a seed: the
baseline, the sampling of suspects and the verdict are the ones that ship."""

import hashlib
import random
from datetime import UTC, date, datetime, timedelta
from itertools import product
from pathlib import Path

from msgspec.structs import replace

from nofluke.lifecycle.owner import RunOwner
from nofluke.model.case import Quarantine
from nofluke.model.summary import Ci, Fingerprint, Summary, planned_case
from nofluke.model.trial import Attempt, CaseEvidence, CheckResult, Step, Trial, TrialRequest

START = datetime(2026, 3, 2, 9, tzinfo=UTC)
REPEATS = 3
TOPICS = {
    "billing": ["refund", "invoice", "proration", "chargeback"],
    "shipping": ["tracking", "customs", "lost-parcel", "address"],
    "account": ["password", "export", "two-factor", "deletion"],
}
ASPECTS = ["window", "steps", "fees", "tone", "escalation"]
DAMAGED, QUARANTINED = "refund-window", "customs-fees"
RIGHT = "A refund reaches your account within 10 days."
WRONG = "A refund reaches your account within 5-7 days."
POLICY, DELIVERY = "Refunds are paid within 10 days.", "Parcels arrive within 5-7 days."


def question(name):
    return "How long does a refund take?" if name == DAMAGED else f"A question on {name}."


class Simulation:
    """Runs go to NOFLUKE_HOME. Most cases pass 99% of the time, and some far less often."""

    def __init__(self, seed=0, cases=60):
        self.random, self.count = random.Random(seed), 0
        named = [(f"{t}-{a}", g) for g in TOPICS for t, a in product(TOPICS[g], ASPECTS)]
        named += [(f"case-{n}", f"group-{n % 12}") for n in range(len(named), cases)]
        self.cases = {
            name: planned_case(REPEATS, hash=name, group=group, source=f"cases.jsonl:{line}")
            for line, (name, group) in enumerate(named[:cases], 1)
        }
        levels = self.random.choices([0.99, 0.9, 0.65], [75, 15, 10], k=cases)
        self.rates = dict(zip(self.cases, levels, strict=True)) | {DAMAGED: 0.99, QUARANTINED: 0.1}
        entry = Quarantine(
            "shipping-team",
            "policy_change",
            "the expected fee predates the new tariff",
            date(2026, 3, 2),
            date(2026, 3, 16),
        )
        self.cases[QUARANTINED] = replace(
            self.cases[QUARANTINED], quarantine=entry, quarantined=True
        )

    def run(self, *, rates=None, pull_request=None, faults=0.01, errors=0.0, bar=0.8, **fields):
        self.count += 1
        started = START + timedelta(hours=11 * self.count)
        commit = hashlib.sha256(str(self.count).encode()).hexdigest()[:40]
        plan = Summary(
            run_id=f"{started:%Y%m%d-%H%M%S}-{commit[-8:]}",
            suite="support",
            started_at=started,
            commit=commit,
            tree=commit,
            dirty=False,
            branch="shorter-prompt" if pull_request else "main",
            default_branch="main",
            ci=Ci(str(self.count), 1, pull_request),
            suite_dir=str(Path()),
            fingerprint=Fingerprint(commit, "settings", "cases"),
            config={"gate": {"min_pass_rate": bar}},
            cases=self.cases,
            seconds=self.random.uniform(40, 50),
        )
        owner, truth = RunOwner(replace(plan, **fields)).begin(), self.rates | (rates or {})
        owner.keep_evidence(
            CaseEvidence(name, question(name), {"must_contain": ["10 days"]}) for name in self.cases
        )
        batch = [TrialRequest(name, n + 1) for name in self.cases for n in range(REPEATS)]
        while batch:
            for request in batch:
                owner.add(self._trial(request, truth[request.case], faults, errors))
            batch = owner.next_trials(parallel=8)
        return owner.finish()

    def _steps(self, name, outcome):
        query, found = (
            ("refund policy", POLICY) if outcome == "pass" else ("delivery time", DELIVERY)
        )
        return (
            Step("system", "You are a support agent. Answer from the policy pages."),
            Step("user", question(name)),
            Step("tool", found, "search_policy", {"query": query}),
        )

    def _trial(self, request, rate, faults, errors):
        name, repeat, phase = request
        draw = self.random.random
        retried = [Attempt("rate_limit", "retried", "429 Too Many Requests")] * (draw() < faults)
        if draw() < errors:
            lost = Attempt("server_error", "limit_reached", "503 Service Unavailable")
            return Trial(name, repeat, "error", phase, (*retried, lost), message=lost.message)
        outcome, output = ("pass", RIGHT) if draw() < rate else ("fail", WRONG)
        return Trial(
            name,
            repeat,
            outcome,
            phase,
            (*retried, Attempt()),
            output,
            checks=(CheckResult("must_contain", outcome, 'to contain "10 days"', output),),
            score=self.random.uniform(0.7, 1) if outcome == "pass" else self.random.uniform(0, 0.5),
            seconds=self.random.uniform(1, 3),
            input_tokens=900,
            output_tokens=self.random.randint(60, 200),
            cost_usd=self.random.uniform(0.003, 0.006),
            steps=self._steps(name, outcome),
        )
