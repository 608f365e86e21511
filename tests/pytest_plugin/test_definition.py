"""Which edits redefine a case, and so cut it off from its baseline."""

import re
import runpy
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest

from nofluke.gate.counts import same_definition
from nofluke.pytest_plugin.cases import definition_of

TEST = "def test_x(case):\n    assert answer(case) == 'yes'\n"


@dataclass
class Row:
    question: str
    tool: object


@pytest.fixture
def hash_of(tmp_path):
    numbers = count()

    def hashed(source=TEST, id="case0", value=None, root="/checkout"):
        path = tmp_path / f"{next(numbers)}.py"
        path.write_text(source)
        function = runpy.run_path(str(path))["test_x"]
        callspec = SimpleNamespace(id=id, params={"case": value})
        item = SimpleNamespace(function=function, name=f"test_x[{id}]", callspec=callspec)
        return definition_of(item, Path(root)).hash

    return hashed


@pytest.mark.parametrize(
    "source",
    [
        "import pytest\n@pytest.mark.nofluke(must_pass=True)\n" + TEST,
        "def answer(case): return 'no'\n" + TEST,
        'def test_x(case):\n  """Why."""\n  assert (\n    answer(case) == "yes"  # how\n  )\n',
        "class T:\n    def test_x(case):\n        assert answer(case) == 'yes'\ntest_x = T.test_x",
    ],
)
def test_markers_layout_and_the_agent_do_not(hash_of, source):
    assert hash_of(source) == hash_of()


@pytest.mark.parametrize(("old", "new"), [("'yes'", "'no'"), ("==", "!="), ("'yes'", "''")])
def test_the_body_does(hash_of, old, new):
    assert hash_of(TEST.replace(old, new)) != hash_of()


class Plain:
    def __init__(self, want):
        self.want = want


@pytest.mark.parametrize("id", ["case0", "refund"])
@pytest.mark.parametrize(
    "holding",
    [
        str,
        Plain,
        Path,
        re.compile,
        lambda want: Row(want, object()),
        lambda want: {"want": {want}, "check": lambda: None},
        lambda want: {1: want, "mixed": "keys"},
        lambda want: pytest.approx(len(want)),
    ],
)
def test_a_value_does_whatever_its_id(hash_of, id, holding):
    before = hash_of(id=id, value=holding("10 days"))

    assert hash_of(id=id, value=holding("10 days")) == before
    assert not same_definition(hash_of(id=id, value=holding("2 weeks, or so")), before)


def test_the_checkouts_place_does_not(hash_of):
    here, there = (hash_of(id="a", value=Path(root, "a.json"), root=root) for root in ("/x", "/y"))

    assert here == there


def test_a_hash_that_a_release_stored_still_applies(hash_of):
    assert hash_of(id="one", value="one") == "af6842cc2a1173b4"
    assert same_definition(hash_of(id="prompt", value="one"), "c3ef9960c6bc7bb7")
