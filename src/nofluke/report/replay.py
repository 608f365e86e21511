"""What replay showed, and the marks on figures that rest on replayed trials."""

from nofluke.model.recording import Difference
from nofluke.model.summary import CaseResult, Summary
from nofluke.model.words import counted


def what_changed(run: Summary) -> str:
    """The sentences that a report leads with. Empty unless the run was judged by replay."""
    found = run.replay
    if found is None or not (found.unchanged or found.changed):
        return ""
    same, changed, unreplayable = map(len, (found.unchanged, found.changed, found.unreplayable))
    sends, was = ("sends", "was") if same == 1 else ("send", "were")
    live = len(run.cases) - same - changed - unreplayable
    kept = sum(bool(case.replay and case.replay.kept_from) for case in run.cases.values())
    moved = sum(bool(c.replay and c.replay.base_is_itself is False) for c in run.cases.values())
    sentences = {
        f"{counted(same, 'case')} {sends} the same requests as before and {was} replayed.": same,
        f"{changed:,} changed." if same else f"{counted(changed, 'case')} changed.": changed,
        "None changed.": same and not changed,
        f"In {counted(moved, 'case')}, the base itself no longer does what was recorded.": moved,
        f"{kept:,} of those did not change again since an earlier push, whose trials stand.": kept,
        f"{counted(unreplayable, 'case')} cannot be replayed.": unreplayable,
        f"{counted(live, 'case')} had to run live.": live,
    }
    return " ".join(text for text, applies in sentences.items() if applies)


def case_remark(case: CaseResult) -> str:
    """What replay showed of one case, if anything."""
    if (found := case.replay) is None:
        return ""
    if found.kept_from:
        return (
            f"It changed, but not since an earlier push, so the trials of run {found.kept_from} "
            "stand. Those stored here are replays of them."
        )
    if on_base := found.base_on_same_replies:
        return (
            f"It fails on replies of the model that the base commit passes ({on_base.passes:,} of "
            f"{on_base.graded:,}), so the cause is in this change's code."
        )
    return {
        "unchanged": "It sends the same requests as before, and was replayed.",
        "changed": "It changed: its requests differ, or its grades on the same replies do.",
        "unreplayable": "It cannot be replayed, so it ran live.",
        None: "",
    }[found.state]


def difference_title(difference: Difference) -> str:
    return f"Request {difference.request} is the first that differs, in {difference.what}"


def replayed_mark(replayed: int, of: int) -> str:
    """Words to follow a figure of so many trials."""
    return "" if not replayed else "replayed" if replayed == of else f"{replayed:,} replayed"
