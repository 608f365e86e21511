import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from msgspec.structs import replace
from support.made_runs import case, run_of, store

from nofluke.lifecycle.criteria import criteria_for
from nofluke.model.errors import UsageError
from nofluke.store import index
from nofluke.store.index import find_run
from nofluke.store.runs import home, runs_folder

pytestmark = pytest.mark.usefixtures("here")


def recent(suite, count):
    return list(index.summaries(index.entries(suite)))[:count]


def stored(count, **fields):
    return [store(run_of({"a": "PPP"}, **fields)) for _ in range(count)]


def test_recent_is_newest_first_for_one_suite_and_without_oracle_runs():
    runs = stored(3)
    stored(1, suite="another")
    stored(1, origin="oracle")
    assert recent("demo", 2) == [runs[2], runs[1]]


def test_reading_an_empty_history_creates_nothing():
    assert recent(None, 5) == []
    assert not home().exists()


def test_runs_that_appear_change_or_vanish_are_noticed():
    gone, changed = stored(2)
    index.entries()
    shutil.rmtree(runs_folder() / gone.run_id)
    store(replace(changed, label="resumed"))
    (new,) = stored(1)
    shutil.copytree(runs_folder() / new.run_id, runs_folder() / "copy")
    assert [(e.run_id, e.label) for e in index.entries()] == [
        (new.run_id, None),
        (changed.run_id, "resumed"),
    ]


def test_once_indexed_only_the_recent_runs_are_read(monkeypatch):
    stored(40)
    index.entries()
    opened, open_run = [], index.open_run
    monkeypatch.setattr(index, "open_run", lambda path: opened.append(path) or open_run(path))
    assert criteria_for(run_of({"a": "---"})).runs == 20
    assert len(opened) <= 21


@pytest.mark.parametrize("damage", ["deleted", "garbage", "cut short", "a folder", "wrong table"])
def test_a_damaged_index_is_rebuilt(damage):
    runs = stored(3)
    index.entries()
    path = home() / index.INDEX_FILE
    if damage == "wrong table":
        with closing(sqlite3.connect(path)) as database:
            (table,) = database.execute("SELECT name FROM sqlite_master").fetchone()
            database.executescript(f"DROP TABLE {table}; CREATE TABLE {table} (x)")
    elif damage in ("garbage", "cut short"):
        path.write_bytes(
            b"not a database" * 99 if damage == "garbage" else path.read_bytes()[:5000]
        )
    else:
        path.unlink()
        if damage == "a folder":
            path.mkdir()
    assert recent("demo", 9) == runs[::-1]


def test_damaged_and_newer_summaries_are_left_out_with_a_warning():
    good, broken, newer = stored(3)
    (runs_folder() / broken.run_id / "summary.json").write_text('{"format": 1, "run')
    store(replace(newer, format=99))
    criteria = criteria_for(run_of({"a": "---"}))
    assert recent("demo", 9) == [good]
    assert criteria.runs == 1
    assert "is not a run summary" in " ".join(criteria.warnings)
    assert "Upgrade nofluke" in " ".join(criteria.warnings)


def test_many_writers_at_once_lose_nothing():
    def write_and_read(run):
        return store(run).run_id in {entry.run_id for entry in index.entries()}

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(write_and_read, [run_of({"a": "P"}) for _ in range(30)]))
    assert len(index.entries()) == 30


def test_a_run_is_found_by_label_id_or_the_start_of_its_id():
    store(run_of({"a": "P"}, run_id="abc-1", label="nightly"))
    store(run_of({"a": "P"}, run_id="abd-2", label="nightly"))
    found = [find_run(name).summary.run_id for name in (None, "nightly", "abc-1", "abc")]
    assert found == ["abd-2", "abd-2", "abc-1", "abc-1"]
    with pytest.raises(UsageError, match='2 run ids start with "ab"'):
        find_run("ab")
    for name in ("", "x" * 999):
        with pytest.raises(UsageError, match="no run is called"):
            find_run(name)


def test_a_named_baseline_must_be_another_whole_run_of_these_cases():
    run = store(run_of({"a": "P"}))
    refused = {
        "its own baseline": run,
        "did not finish": store(run_of({"a": "P-"})),
        "hit an outage": store(run_of({"a": "EE"})),
        "none of these cases": store(run_of({"b": case("P", hash="other")})),
    }
    for cause, baseline in refused.items():
        with pytest.raises(UsageError, match=cause):
            criteria_for(run, baseline=baseline.run_id)
