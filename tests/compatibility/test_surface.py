"""The names, flags and keys that releases gave to programs are all still there."""

import pytest
from compatibility.surface import MODES, NAMES, PROMISED, keys_on_every, printed_keys


def missing(part, found):
    return sorted(set(PROMISED[part]) - set(found))


@pytest.mark.parametrize("part", NAMES)
def test_every_promised_name_is_still_there(part):
    assert missing(part, NAMES[part]()) == []


@pytest.mark.parametrize("part", ["python", "flags"])
def test_a_new_public_name_is_listed(part):
    assert set(NAMES[part]()) <= set(PROMISED[part]), (
        "A new public name is promised for good. If that is meant, add it to surface.json."
    )


def test_every_promised_key_is_still_printed(project):
    assert missing("json", printed_keys(project)) == []


@pytest.mark.parametrize("mode", MODES)
def test_a_key_that_every_case_or_trial_had_is_still_on_every_one(project, mode):
    assert missing(f"every: {mode}", keys_on_every(project, mode)) == []
