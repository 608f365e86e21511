"""Take one trial: set up, call, capture, grade, tear down.

Every trial that nofluke takes itself goes through `Pipeline.take`. A suite's and pytest's differ in
the call: one asks a target (`calls.call_target`), and the other runs a test, which grades itself.
"""

from collections.abc import Awaitable, Callable, Coroutine, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from nofluke.formats import limits
from nofluke.formats.mask import excerpt, masked_data
from nofluke.formats.storable import as_text
from nofluke.formats.writes import refuse_if_no_space
from nofluke.grading.table import outcome_of, own_scores, score_of
from nofluke.model.case import Case
from nofluke.model.recording import Play
from nofluke.model.transcript import Transcript
from nofluke.model.trial import Outcome, Returned, Spent, Trial, TrialRequest, Unkept
from nofluke.model.usage import Usage
from nofluke.retry.retrier import Retrier, RetryRules
from nofluke.targets.context import TrialState
from nofluke.trial.capture import CallResult, Capture, captured
from nofluke.trial.grader import Graded, SuiteGrader
from nofluke.trial.purity import Breaches, Purity
from nofluke.trial.spans import Spans
from nofluke.wire.watch import Watch, take_unplaced

if TYPE_CHECKING:
    from nofluke.trial.fixtures import Fixtures
    from nofluke.trial.playback import Player
    from nofluke.wire.matching import Folders

# Targets may be seeded by the repeat number, so the base's two phases must not share one.
_BASE_CONFIRMATION_OFFSET = 1000
_said = attrgetter("output", "steps", "tool_calls")
_Call = Callable[[TrialState], Awaitable[CallResult]]


@dataclass(frozen=True)
class Pipeline:
    """What all of a run's trials share."""

    run_id: str
    settings: Mapping[str, Any]
    rules: RetryRules
    deterministic: bool
    purity: Purity | None
    grader: SuiteGrader | None = None
    fixtures: "Fixtures | None" = None
    # Whether the process takes one trial at a time, so that all that it does belongs to that trial.
    alone: bool = False
    # Told before a trial writes something, after which it must not be taken again.
    on_write: Callable[[TrialRequest], object] = lambda _: None
    # Given a trial as it stands when only its slow checks remain.
    on_answer: Callable[[Trial], None] | None = None

    def take(
        self, request: TrialRequest, case: Case, planned: int, call: _Call, play: Play | None = None
    ) -> Coroutine[Any, Any, Trial]:
        """Take a trial of a case that has `planned` repeats. The result is masked, to be stored."""
        if play is None:
            return self._take(request, case, planned, call, None)
        return self._play(request, case, planned, call, play)

    async def _play(
        self, request: TrialRequest, case: Case, planned: int, call: _Call, play: Play
    ) -> Trial:
        from nofluke.trial.playback import Player

        player = Player(play, self._folders, _overall_repeat(request, planned))
        trial = player.finished(await self._take(request, case, planned, call, player))
        if not player.must_start_again:
            return trial
        live = await self.take(request, case, planned, call, Play())
        return replace(live, difference=trial.difference)

    @cached_property
    def _folders(self) -> "Folders":
        from nofluke.trial.playback import own_folders

        return own_folders()

    async def _take(
        self, request: TrialRequest, case: Case, planned: int, call: _Call, player: "Player | None"
    ) -> Trial:
        state = self._set_up(request, case, planned)
        if player:
            state.tape, state.repeat = player.tape, player.repeat
        try:
            with self.purity.watching() if self.purity else nullcontext() as breaches:
                async with self.fixtures.lent_to(state) if self.fixtures else nullcontext():
                    capture = await self._call(call, state)
                    if player:
                        capture = player.after_call(capture, state)
                    graded = await self._grade(request, capture, state, player)
        finally:
            _tear_down(state)
        if any("unplaced" in usage.gaps for usage in graded.usages):
            # A worker that checks share asked a model, and there may be no later call to count it.
            graded = replace(graded, usages=(*graded.usages, take_unplaced()))
        trial = as_trial(request, capture, graded, breaches)
        if state.fixture and (broke := state.fixture.failure):
            # A failure stands, since a tear-down often breaks on what a failed target left behind.
            message = " ".join(filter(None, (trial.message, masked_data(broke))))
            outcome: Outcome = "fail" if trial.outcome == "fail" else "error"
            return replace(trial, outcome=outcome, message=message, digest=None)
        return trial

    def _set_up(self, request: TrialRequest, case: Case, planned: int) -> TrialState:
        return TrialState(
            case,
            _overall_repeat(request, planned),
            identity=f"{self.run_id}/{request.phase}/{request.repeat}/{case.id}",
            settings=self.settings,
            retrier=Retrier(self.rules, case.side_effects),
            on_write=partial(self.on_write, request),
        )

    async def _call(self, call: _Call, state: TrialState) -> Capture:
        track = state.tape.target if state.tape else None
        state.watch = watch = Watch(state.retrier, alone=self.alone, track=track)
        with watch:
            with Spans(alone=self.alone) as spans:
                result = await call(state)
            seen = await watch.close()
        trace = spans.trace(seen.every_exchange)
        return captured(result, state, seen, trace, take_unplaced(), digested=self.deterministic)

    async def _grade(
        self, request: TrialRequest, capture: Capture, state: TrialState, player: "Player | None"
    ) -> Graded:
        if self.grader is None:
            return Graded()
        if (tell := self.on_answer) is None:
            return await self.grader.grade(capture, state)

        def tell_so_far(graded: Graded) -> None:
            trial = as_trial(request, capture, graded)
            tell(player.marked(trial) if player else trial)

        return await self.grader.grade(capture, state, tell_so_far)


def _overall_repeat(request: TrialRequest, planned: int) -> int:
    """The repeat number that the target is told. Extra trials go on from the planned ones."""
    if request.phase == "reference_confirmation":
        return planned + _BASE_CONFIRMATION_OFFSET + request.repeat
    return request.repeat + (planned if request.phase == "confirmation" else 0)


def _tear_down(state: TrialState) -> None:
    """Remove the working folder, and stop the run if one of our own writes found no space."""
    state.discard_workdir()
    for error in state.own_errors:
        refuse_if_no_space(error)


def as_trial(
    request: TrialRequest, capture: Capture, graded: Graded, breaches: Breaches | None = None
) -> Trial:
    """A capture and its grade, as the trial that is stored."""
    transcript, failure, checks = capture.transcript, capture.failure, graded.checks
    output, cut = transcript.output if capture.has_output else None, transcript.cut
    usage = reduce(Usage.plus, graded.usages, capture.usage.plus(capture.users_usage))
    trial = Trial(
        request.case,
        request.repeat,
        failure.outcome if failure else outcome_of(checks),
        request.phase,
        message=failure.message if failure else None,
        raised=failure.raised if failure else False,
        output=output and excerpt(output, limits.STORED_OUTPUT_CHARACTERS),
        refusal=transcript.refusal,
        stop_reason=cut.cut if cut else transcript.stop_reason,
        metrics=(transcript.metrics or {}) | own_scores(checks),
        steps=transcript.steps,
        tool_calls=transcript.tool_calls or (),
        called_no_tools=transcript.tool_calls == (),
        digest=capture.digest,
        seconds=capture.seconds,
        attempts=capture.attempts + graded.attempts,
        checks=checks,
        score=score_of(checks),
        target_usage=None if usage == capture.usage else _target_usage(capture.usage),
        user_cost_usd=capture.users_usage.cost_usd,
        ended=capture.ended,
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cost_usd=usage.cost_usd,
        list_priced=usage.list_priced,
        unpriced=usage.unpriced,
        requests=usage.requests,
        gaps=usage.gaps,
        unattributed=capture.unattributed,
        returned=_returned(transcript) if checks else None,
        missing_calls=transcript.missing_calls,
    )
    stored = masked_data(_with_breaches(trial, breaches) if breaches else trial)
    lacks: dict[Unkept, object] = {
        "secrets": stored is not trial and _said(stored) != _said(trial),
        "files": capture.left_files,
        "tags": transcript.as_sent,
        "fixture": capture.had_fixture,
    }
    unkept = tuple(part for part, applies in lacks.items() if applies)
    return replace(stored, unkept=unkept) if unkept else stored


def _returned(transcript: Transcript) -> Returned:
    if isinstance(transcript.data, str):
        return "text"
    return "json" if as_text(transcript.data) == transcript.output else "reply"


def _target_usage(own: Usage) -> Spent:
    return Spent(own.input_tokens, own.output_tokens, own.cost_usd, own.requests, own.list_priced)


def _with_breaches(trial: Trial, breaches: Breaches) -> Trial:
    """A trial that was refused something is an error: its answer is not the one it would give."""
    hosts = tuple(dict.fromkeys(breaches.live_hosts))
    if hosts:
        message = f"The target tried to reach {', '.join(hosts)}, which the suite does not allow."
    elif breaches.missing_recordings:
        message = breaches.missing_recordings[0]
    else:
        return trial
    return replace(
        trial, outcome="error", message=message, live_hosts=hosts, checks=(), digest=None
    )
