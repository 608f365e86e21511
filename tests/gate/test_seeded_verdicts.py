import json
from pathlib import Path

import pytest

from benchmarks.seeded_verdicts import PARTS, verdicts

RECORDED = json.loads(Path(__file__).with_name("seeded_verdicts.json").read_text())


@pytest.mark.parametrize("part", PARTS)
def test_the_gate_decides_as_recorded_and_for_as_many_calls(part):
    assert verdicts(part) == RECORDED[part]
