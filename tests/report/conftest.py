from contextlib import chdir
from datetime import date

import pytest
from support.stored_runs import NASTY, store

from nofluke.commands.report import open_report
from nofluke.model.case import Quarantine
from nofluke.model.summary import Ci


@pytest.fixture
def here(project, monkeypatch):
    monkeypatch.chdir(project.path)
    return project


@pytest.fixture
def regressed(here):
    """Six runs of main, and a pull request in which `refund` has fallen."""
    entry = Quarantine("billing-team", "wrong_label", "old", date(2025, 12, 22), date(2026, 1, 9))
    definitions = {
        "refund": {"group": "billing", "tags": ("policy",)},
        "fees": {"group": "billing", "quarantine": entry, "quarantined": True},
        "tone": {"group": "style"},
    }
    usual = {"hours": "P" * 10, "refund": "P" * 10, "tone": "PF" * 5, "fees": "F" * 10}
    for number in range(6):
        store(number, usual, definitions=definitions, label=f"day-{number}")
    fallen = usual | {"refund": "PP" + "F" * 8}
    about = {"branch": "change", "ci": Ci("7", 1, 12), "output": "5-7 days"}
    return store(9, fallen, definitions=definitions, **about)


@pytest.fixture
def nasty(project):
    """A run with hostile text in every place that holds other people's."""
    text = " ".join(NASTY[:3])
    entry = Quarantine(NASTY[0], "wrong_label", NASTY[2], date(2026, 1, 1), date(2026, 1, 9))
    definitions = {name: {"group": name, "tags": (name,), "source": name} for name in NASTY}
    definitions[NASTY[1]] |= {"quarantine": entry, "quarantined": True}
    about = {"definitions": definitions, "suite": NASTY[0], "notes": tuple(NASTY), "bar": 1}
    about |= {"branch": NASTY[2], "default_branch": NASTY[2], "output": text}
    with chdir(project.path):
        store(1, dict.fromkeys(NASTY, "P" * 30), label=NASTY[0], **about)
        store(2, dict.fromkeys(NASTY, "F" * 30), label=NASTY[3], **about)
        return open_report(None, "run-1")
