"""A simulated project with replay. Only the model and the agent are simulated: the sorting of the
cases, the tally, the sampler and the verdict are the ones that ship."""

from collections import Counter
from datetime import timedelta
from typing import NamedTuple

from msgspec.structs import replace

from benchmarks.simulation import REFERENCE, Project
from nofluke.gate.replay.replayer import Replayer
from nofluke.gate.replay.scope import cases_to_sort, sorting_rules
from nofluke.gate.sampler import Sampler
from nofluke.gate.tally import Tally
from nofluke.gate.verdict import judge
from nofluke.model.recording import Difference, Playback, RecordedSet, Recording
from nofluke.model.summary import MISSING, BaseCommit, planned_case
from nofluke.model.trial import LivePart, Spent, Trial, TrialRequest

FREE, PARTLY_LIVE = LivePart(), LivePart(Spent(requests=1))


class Agent(NamedTuple):
    """One case on one version. The model passes at `rate`, and another `prompt` is another first
    request. On a share of the model's replies a later request differs and the trial fails
    (`broken_path`), or the code misreads the reply (`misread`)."""

    rate: float
    prompt: int = 0
    broken_path: float = 0.0
    misread: float = 0.0


class Replies(NamedTuple):
    """Stands for a recording's exchanges. `path` and `form` are uniform draws."""

    prompt: int
    path: float
    form: float
    is_right: bool
    took_broken_path: bool


AGENTS = {name: Agent(truth.rate) for name, truth in REFERENCE.items()}


class MemoryShelf(dict):
    def load(self, case):
        return list(self.get(case, ()))

    def save(self, case, sets):
        self[case] = sets


class ReplayProject(Project):
    def __init__(self, seed, **gate):
        super().__init__(seed, **gate)
        self.config |= {"replay": {"enabled": True}}
        self.shelf = MemoryShelf()

    def record(self, agents, number, commit="base"):
        """Recordings as the default branch's own job would have left them."""
        for name, agent in agents.items():
            recordings = tuple(self._recorded(agent, self._ask(agent)) for _ in range(number))
            when = self.planned({}, 0).started_at.timestamp()
            self.shelf[name] = [RecordedSet("first", when, "same ", recordings, (commit,))]

    def replay(self, agents, on_base, *, repeats=3, criteria=None, days=0, **fields):
        """Judges one run with replay. Its `trials` are the live ones."""
        fields = {"against": "base", "base": BaseCommit("parent", merged=True)} | fields
        cases = dict.fromkeys(agents, planned_case(repeats, hash="same"))
        run = replace(self.planned({}, repeats, **fields), cases=cases)
        run = replace(run, started_at=run.started_at + timedelta(days))
        criteria, tally = criteria or self.criteria(run), Tally(cases)
        to_sort = list(cases_to_sort(run, criteria))
        replayer = Replayer(to_sort, sorting_rules(run), criteria, lambda: tally, self.shelf)

        def take(request, purpose=None):
            agent = (on_base if request.on_base else agents)[request.case]
            trial = self._trial(request, agent, replayer.play_for(request), purpose)
            tally.add(replayer.note(trial))

        while batch := replayer.wanted():
            for request in batch:
                take(request)
        sampler = Sampler(replace(run, cases=dict(tally.cases())), criteria)
        for request in sampler.opening():
            found = sampler.run.cases[request.case].replay
            is_needless = request.on_base and found.needs_no_base
            if tally.outcome_of(request) in (MISSING, None) and not is_needless:
                take(request)
        while orders := sampler.further(tally.cases(), parallel=16):
            for name, phase, purpose in orders:
                take(TrialRequest(name, tally.last_repeat(name, phase) + 1, phase), purpose)
        self.runs.append(judge(tally.counted_into(run), criteria))
        replayer.finish(self.runs[-1])
        return self.runs[-1]

    def _ask(self, agent):
        draw = self.random.random
        path = draw()
        return Replies(agent.prompt, path, draw(), draw() < agent.rate, path < agent.broken_path)

    def _recorded(self, agent, replies):
        is_read = replies.form >= agent.misread and not replies.took_broken_path
        return Recording(replies, replies.is_right and is_read, 1, ("model",))

    def _trial(self, request, agent, play, purpose):
        recorded = play and play.recording and play.recording.exchanges
        replies, live, difference = recorded, FREE, None
        if not recorded or recorded.prompt != agent.prompt:
            replies, live = self._ask(agent), None
            difference = recorded and Difference(1, "the body")
        elif recorded.took_broken_path != (recorded.path < agent.broken_path):
            replies = recorded._replace(took_broken_path=not recorded.took_broken_path)
            live, difference = PARTLY_LIVE, Difference(2, "the body")
        recording = self._recorded(agent, replies)
        outcome = "pass" if recording.passed else "fail"
        if difference and play.may_go_live != "all":
            outcome, recording, live = "error", None, FREE
        return Trial(
            request.case,
            request.repeat,
            outcome,
            request.phase,
            purpose=purpose,
            replayed=live is not None,
            live=live,
            difference=difference,
            playback=Playback(recording),
        )


def states(run):
    return Counter(case.replay_state for case in run.cases.values())
