from datetime import timedelta
from pathlib import Path

import pytest

from nofluke.commands.quarantine import EntryRequest, add_entry, release_entry, review_quarantine
from nofluke.formats import clock
from nofluke.gate.measure import measure
from nofluke.model.case import Quarantine
from nofluke.model.errors import UsageError
from nofluke.model.summary import NO_TRIALS, CaseResult, Summary
from nofluke.store.runs import make_run_folder, new_run_id, write_summary
from nofluke.suite.quarantine import today

REASON = "label predates the new policy"
FLAGS = ("--owner", "billing-team", "--kind", "wrong label", "--reason", REASON)
NAMES = "abcdefghij"


def day(offset):
    return today() + timedelta(offset)


def entry(since=0, until=None, **fields):
    """As written in a row. Dates are days from today."""
    dates = {"since": str(day(since))} | ({} if until is None else {"until": str(day(until))})
    return {"owner": "billing-team", "kind": "wrong_label", "reason": REASON, **dates, **fields}


def held(since=0, until=14, owner="billing-team", kind="wrong_label"):
    return Quarantine(owner, kind, REASON, day(since), day(until))


def write_suite(project, config="", at="", names=NAMES, **fields):
    """A case fails while its id is in wrong.txt. Keywords give a case further fields."""
    head = f'name = "{Path(at).name or "demo"}"\ncases = "cases.jsonl"\n{config}\n'
    project.write(f"{at}nofluke.toml", f'{head}[target]\npython = "quarantine_agent:answer"\n')
    project.write(f"{at}quarantine_agent.py", AGENT)
    rows = [
        {"id": name, "input": name, "expect": {"equals": "ok"}, **fields.get(name, {})}
        for name in names
    ]
    return project.write(f"{at}cases.jsonl", rows)


AGENT = """\
from pathlib import Path

def answer(name):
    wrong = Path("wrong.txt")
    return "no" if wrong.exists() and name in wrong.read_text() else "ok"
"""


def add(name, path=".", **given):
    usual = {"owner": "billing-team", "kind": "wrong_label", "reason": REASON}
    return add_entry(name, Path(path), EntryRequest(**usual | given))


def release(name, path="."):
    return release_entry(name, Path(path))


def check(path="."):
    return review_quarantine(Path(path), refuse=True)


def refusal(action, *arguments, **keywords):
    with pytest.raises(UsageError) as caught:
        action(*arguments, **keywords)
    return str(caught.value)


def result(outcomes, quarantine=None, **fields):
    counts = (outcomes.count(letter) for letter in "PFE")
    fields = {"quarantined": bool(quarantine and quarantine.until >= today())} | fields
    hash = fields.pop("hash", "h1")
    return CaseResult(*counts, 0, hash, NO_TRIALS, outcomes, quarantine=quarantine, **fields)


def summary(cases, days_ago=0, **fields):
    started = clock.now() - timedelta(days_ago)
    cases = {name: result(c) if isinstance(c, str) else c for name, c in cases.items()}
    usual = {"suite": "demo", "branch": "main", "default_branch": "main", "suite_dir": "."}
    usual["trials"] = sum(case.planned for case in cases.values())
    return measure(
        Summary(run_id=new_run_id(started), started_at=started, cases=cases, **usual | fields)
    )


def store(cases, days_ago=0, **fields):
    """A summary alone, as pulling the history leaves it."""
    run = summary(cases, days_ago, **fields)
    folder = make_run_folder(run.run_id, None)
    write_summary(folder, run)
    (folder / "trials.jsonl").unlink()
    return run
