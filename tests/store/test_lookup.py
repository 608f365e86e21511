import struct

import msgspec
import pytest

from nofluke.model.trial import Trial
from nofluke.store import lookup

EARLIER_FORMAT = struct.pack("=QQQIQ", 40, 1, 7, 7, 0)


@pytest.mark.parametrize("state", ["whole", "earlier format", "cut short", "empty", "a folder"])
def test_a_cases_trials_are_found_whatever_became_of_the_index(tmp_path, monkeypatch, state):
    monkeypatch.setattr(lookup, "_INDEXED_FROM", 0)
    (folder := tmp_path / "a run? #1 %41").mkdir()
    trials = [Trial(name, repeat, "pass") for repeat in (1, 2, 3) for name in ("a", "ab")]
    journal, index = folder / "trials.jsonl", folder / "trials.index"
    journal.write_bytes(msgspec.json.Encoder().encode_lines(trials[:4]))
    lookup.index_cases(folder)
    journal.write_bytes(msgspec.json.Encoder().encode_lines(trials))
    if state == "a folder":
        index.unlink()
        index.mkdir()
        lookup.index_cases(folder)
    elif state != "whole":
        damaged = {"earlier format": EARLIER_FORMAT, "cut short": index.read_bytes()[:5000]}
        index.write_bytes(damaged.get(state, b""))

    assert lookup.CaseRecords(folder).trials("a") == trials[::2]
    assert sorted(folder.iterdir()) == [index, journal]
