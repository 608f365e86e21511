"""The note on replies that were cut off."""

from collections.abc import Iterable, Mapping

from nofluke.model.words import counted, listed

_WHAT = "cut off before the end"


def with_cut_off_note(
    notes: Iterable[str], replies: Mapping[tuple[str, str], int]
) -> tuple[str, ...]:
    """`replies` are counted by case and stop reason. A resume or a merge replaces the note."""
    others = tuple(note for note in notes if _WHAT not in note)
    if not replies:
        return others
    cases, reasons = (sorted(set(column)) for column in zip(*replies, strict=True))
    number = counted(sum(replies.values()), "reply was", "replies were")
    return (
        *others,
        f"{number} {_WHAT}, in {listed(cases)} (stop reason: {listed(reasons)}). Such a reply "
        "cannot pass a check that something is absent. If it ran out of tokens, raise max_tokens.",
    )
