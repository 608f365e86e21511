"""How to ask whether a red case is fixed."""

from pathlib import PurePosixPath

from nofluke.gate import causes
from nofluke.model.criteria import Criteria
from nofluke.model.summary import Summary


def recheck_of(run: Summary, criteria: Criteria) -> causes.Recheck | None:
    """None where no command could take up this red: it needs a live target, and a branch."""
    if run.origin not in ("run", "pytest") or criteria.source == "run" or run.branch is None:
        return None
    file = run.asked.file
    path = PurePosixPath(run.suite_dir or ".", "" if file in (None, "nofluke.toml") else file or "")
    return causes.Recheck(run.origin == "pytest", str(path) if path.parts else None)
