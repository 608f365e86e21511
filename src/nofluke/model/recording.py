"""A recorded trial, the order to replay one, and where a replay left its recording.

These hold prompts and replies, so they never go into a summary.
"""

from typing import Literal

from msgspec import Struct

from nofluke.model.summary import CaseResult


class Recording(Struct, frozen=True, omit_defaults=True):
    """The model requests of one graded trial, the target's and the graders', with their replies.

    A replay gives a recording too: the requests as it sent them, and the replies as it got them.
    That one also knows which times and ids moved, and lets only those move when it is replayed.
    """

    exchanges: bytes  # masked and compressed; only `wire` reads them
    passed: bool
    requests: int = 0  # how many of them are the target's
    models: tuple[str, ...] = ()  # "host model", for each that replied
    key_variables: tuple[str, ...] = ()  # the variables whose values authorised the requests
    repeat: int | None = None  # the number that the target was told, and may have sent as a seed


class Play(Struct, frozen=True):
    """How to take one trial of a suite that has replay switched on. Every such trial is recorded.

    With no `recording` the trial is live. Otherwise each request that matches gets its recorded
    reply. `may_go_live` says whose requests may be sent once one differs; any other stops the
    trial, as an error. After the target has gone live, so do the graders.
    """

    recording: Recording | None = None
    may_go_live: Literal["all", "graders", "none"] = "all"
    replays_graders: bool = True
    ignore: tuple[str, ...] = ()  # patterns of text that differs from run to run


class Difference(Struct, frozen=True, omit_defaults=True):
    """The first of the target's requests that was not as recorded. `request` counts from 1.

    `what` completes "The replay differs in ", and holds none of the user's text. `before` and `now`
    are the two requests as text to compare line by line, and are empty where there was none.
    `words` are the first few characters that differ, and `ignore` is a pattern for both.
    """

    request: int
    what: str
    before: str = ""
    now: str = ""
    words: tuple[str, str] | None = None
    ignore: str | None = None


class Playback(Struct, frozen=True, omit_defaults=True):
    """What came of a `Play`. It reaches the run's owner with the trial, and is not journalled.

    A trial that is an error has no `recording`. If a graded one has none, `unrecordable` completes
    "It cannot be replayed, since ".
    """

    recording: Recording | None = None
    unrecordable: str | None = None
    made_up: tuple[str, ...] = ()  # the new ids that stood in for recorded ones
    graders_parted: bool = False  # a grader's request was not as recorded
    is_costly: bool = False  # the replay was slow, or reached the network


class Push(Struct, frozen=True):
    """How a case did in a run of a branch, against the base whose recordings are `base_set`."""

    run_id: str
    branch: str
    base_set: str
    result: CaseResult


class RecordedSet(Struct, frozen=True, omit_defaults=True):
    """The recordings of one case on one version, in the order in which they are replayed.

    A set with a `problem` has none. It says that `commit` does not repeat itself under `ignore`.
    """

    id: str
    live_at: float  # when the case last had a live trial, as a Unix time
    checks: str = ""  # a digest of all that graded the recordings
    recordings: tuple[Recording, ...] = ()
    vouched: tuple[str, ...] = ()  # the commits for which the default branch's own job checked it
    push: Push | None = None
    problem: str | None = None
    difference: Difference | None = None
    commit: str | None = None
    ignore: tuple[str, ...] = ()
