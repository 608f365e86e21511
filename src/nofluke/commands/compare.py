"""`nofluke compare`: compare two stored runs, unless their code differs unasked."""

from nofluke.analysis.compare import Comparison, code_changes, compare
from nofluke.analysis.samples import has_replays
from nofluke.model.errors import UsageError
from nofluke.model.summary import Summary
from nofluke.model.words import listed
from nofluke.store.git import ask_git, project_root
from nofluke.store.index import find_run


def compare_runs(a: str, b: str, *, vary_code: bool = False) -> Comparison:
    run_a, run_b = find_run(a).summary, find_run(b).summary
    files = code_changes(run_a, run_b)
    if not files.known:
        files = code_changes(run_a, run_b, _changed_in_git(run_a, run_b))
    if files.beyond_prompts and not vary_code:
        which = f"the code differs ({listed(files.code, 20)})"
        raise UsageError(
            f"{which if files.code else 'the code fingerprints differ'}, so a difference could "
            "come from the code",
            place=f"{a} and {b}",
            fix="Run both on the same code, or pass --vary code if the code is under test.",
        )
    comparison = compare(run_a, run_b, files)
    if not comparison.cases and (has_replays(run_a) or has_replays(run_b)):
        raise UsageError(
            "no case has live trials in both runs, and replayed trials only repeat older ones",
            place=f"{a} and {b}",
            fix="Take both runs with --no-replay or --measure.",
        )
    if not comparison.cases:
        raise UsageError(
            "the runs share no active, graded case with the same definition",
            place=f"{a} and {b}",
            fix="Compare two runs of the same cases.",
        )
    return comparison


def _changed_in_git(run_a: Summary, run_b: Summary) -> list[str]:
    if run_a.dirty or run_b.dirty or not (run_a.commit and run_b.commit):
        return []
    diff = ("diff", "--name-only", "--no-renames", "-z", "--end-of-options")
    names = ask_git(project_root(), *diff, run_a.commit, run_b.commit, "--") or ""
    return [name for name in names.split("\0") if name]
