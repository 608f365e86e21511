from datetime import date

import pytest

from nofluke.model.case import Quarantine
from nofluke.suite.editor.files import edit_quarantine_file

ENTRY = Quarantine("team", "wrong_label", "it's old", date(2026, 1, 1), date(2026, 1, 9))
BEFORE = "[[t]]\nx = 1\n\n[a]  # why\n  owner = 'team'  # who\n  reason = 'old'\n\n# next\n[[t]]\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-be", "utf-32-be"])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_toml_edit_touches_only_its_own_lines(tmp_path, ending, encoding):
    def saved(text):
        return ("\ufeff" + text.replace("\n", ending)).encode(encoding)

    (path := tmp_path / "quarantine.toml").write_bytes(saved(BEFORE))

    edit_quarantine_file(path, "a", ENTRY)
    assert path.read_bytes().startswith(saved(BEFORE.partition("  reason")[0]))
    assert (
        path.read_bytes().decode(encoding).endswith("09\n\n# next\n[[t]]\n".replace("\n", ending))
    )

    edit_quarantine_file(path, "a", None)
    assert path.read_bytes() == saved("[[t]]\nx = 1\n\n# next\n[[t]]\n")
