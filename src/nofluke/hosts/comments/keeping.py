"""Leave one comment on a topic, holding the newest run, although no host has an atomic update.

A job whose commit is no longer the request's head writes nothing. The others read again after each
write, and all steer to one end: the oldest comment stays, with the newest text among them.
"""

from typing import Literal, NamedTuple

from nofluke.audit.triage.client import Clock, NotFetched, RateLimited
from nofluke.hosts.comments.marker import Marker
from nofluke.hosts.comments.thread import Comment, LookAgain, Thread

Action = Literal["created", "updated", "skipped"]

_MOST_LOOKS = 6
# Long enough for the write of a job that read just before ours to arrive.
_SECONDS_TO_SETTLE = 2
_REPLACED = "This result has moved to an earlier comment."


class Draft(NamedTuple):
    """`body` starts with `marker`. `head` is the commit that the job was started for."""

    marker: Marker
    body: str
    head: str | None
    may_create: bool


class Outcome(NamedTuple):
    action: Action
    url: str | None = None
    reason: str | None = None


async def keep(thread: Thread, draft: Draft, clock: Clock) -> Outcome:
    written: Outcome | None = None
    trouble = "other jobs kept changing the comment"
    for _ in range(_MOST_LOOKS):
        try:
            ours = await thread.ours(draft.marker.topic)
            if written is None and (reason := await _why_not(thread, draft, ours)):
                return Outcome("skipped", ours[0].url if ours else None, reason)
            if ours:
                written, has_changed = await _steer(thread, draft, ours, written)
                if not has_changed:
                    return written
            elif written:
                return written  # the list lags, or someone deleted it
            else:
                written = Outcome("created", (await thread.create(draft.body)).url)
        except LookAgain as fault:
            trouble = str(fault)
        except NotFetched:
            if written is None:
                raise
            return written
        else:
            await clock.sleep(_SECONDS_TO_SETTLE)
    if written is None:
        raise NotFetched(trouble)
    return written


async def _why_not(thread: Thread, draft: Draft, ours: list[Comment]) -> str | None:
    if not (ours or draft.may_create):
        return "The run passed, and there is no earlier comment to correct. --always adds one."
    if any(comment.marker.is_newer_than(draft.marker) for comment in ours):
        return "The comment is from a newer run."
    if draft.head and (head := await thread.head()) and head != draft.head:
        return f"Commit {head[:8]} was pushed since this job started, and its own job will comment."
    return None


async def _steer(
    thread: Thread, draft: Draft, ours: list[Comment], written: Outcome | None
) -> tuple[Outcome, bool]:
    """Also returns whether anything had to be written."""
    kept, *extra = ours
    newest: Draft | Comment = draft
    for comment in ours:
        newest = comment if comment.marker.is_newer_than(newest.marker) else newest
    # Hosts trim a body, so after our own write only the markers are compared.
    differs = kept.marker != newest.marker or not (
        written or kept.body.strip() == draft.body.strip()
    )
    if differs:
        await thread.edit(kept, newest.body)
    for comment in extra:
        await _remove(thread, comment)
    is_own = written is not None and written.action == "created" and not extra
    return Outcome("created" if is_own else "updated", kept.url), differs or bool(extra)


async def _remove(thread: Thread, comment: Comment) -> None:
    try:
        await thread.delete(comment)
    except RateLimited:
        raise
    except NotFetched as refusal:
        if refusal.status != 404:  # else the other job was quicker
            await thread.edit(comment, _REPLACED)
