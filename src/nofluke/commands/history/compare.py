"""Compare two stored runs."""

from nofluke.analysis.compare import Comparison, code_changes, compare
from nofluke.model.errors import UsageError
from nofluke.model.summary import Summary
from nofluke.model.words import listed
from nofluke.store.find import find_run
from nofluke.store.git import ask_git, project_root


def compare_runs(a: str, b: str, *, vary_code: bool = False) -> Comparison:
    old, new = find_run(a).summary, find_run(b).summary
    files = code_changes(old, new)
    if not files.known:
        files = code_changes(old, new, _changed_in_git(old, new))
    if files.beyond_prompts and not vary_code:
        which = f"the code differs ({listed(files.code, 20)})"
        raise UsageError(
            f"{which if files.code else 'the code fingerprints differ'}, so a difference could "
            "come from the code",
            place=f"{a} and {b}",
            fix="Run both on the same code, or pass --vary code if the code is under test.",
        )
    comparison = compare(old, new, files)
    if not comparison.cases:
        raise UsageError(
            "the runs share no active, graded case with the same definition",
            place=f"{a} and {b}",
            fix="Compare two runs of the same cases.",
        )
    return comparison


def _changed_in_git(old: Summary, new: Summary) -> list[str]:
    if old.dirty or new.dirty or not (old.commit and new.commit):
        return []
    diff = ("diff", "--name-only", "--no-renames", "-z", "--end-of-options", old.commit, new.commit)
    return [name for name in (ask_git(project_root(), *diff, "--") or "").split("\0") if name]
