"""Record and replay single trials, of a function in this process or of a suite's worker."""

from contextlib import chdir, closing, contextmanager
from functools import partial
from pathlib import Path

from nofluke.model.case import Case
from nofluke.model.policy import RetryPolicy
from nofluke.model.recording import Play
from nofluke.model.trial import TrialRequest
from nofluke.retry.ledger import MemoryLedger
from nofluke.retry.retrier import RetryRules
from nofluke.suite.loader import load_suite
from nofluke.targets.target import PythonTarget
from nofluke.trial.calls import call_target
from nofluke.trial.pipeline import Pipeline
from nofluke.wire.transports import seeing
from nofluke.workers.guard import Guard
from nofluke.workers.worker import Listeners, open_worker
from nofluke.workers.workload import Workload

POLICY = RetryPolicy(delay=0)


def again(trial, may_go_live="none", **options):
    """The order to replay what `trial` recorded."""
    assert trial.playback.recording, trial
    return Play(trial.playback.recording, may_go_live, **options)


def take(agent, play=None, *, input="hi", timeout=30, ledger=None, throttle=None):
    """One ungraded trial of a function. With no `play`, it is recorded live."""
    rules = RetryRules(POLICY, ledger or MemoryLedger(POLICY, 100), throttle)
    pipeline, case = (
        Pipeline("run", {}, rules, False, None),
        Case("case", input, {}, "", Path(), 1, Path()),
    )
    with seeing(), closing(Guard()) as guard:
        call = partial(call_target, PythonTarget(agent, "agent"), guard, timeout)
        taking = pipeline.take(TrialRequest("case", 1), case, 1, call, play or Play())
        return guard.loop.wait_for(taking)


@contextmanager
def worker_of(project, *, supervised=False):
    """Gives `take(case, play)` for the project's suite, as it is now."""
    with chdir(project.path):
        workload = Workload(load_suite(project.path / "nofluke.toml"), [project.path], "run")
        ledger, listeners = MemoryLedger(POLICY, 100), Listeners(lambda _: None)
        opening = open_worker(workload, ledger, listeners, supervised=supervised)
        with opening as worker, worker.session():
            yield lambda case, play=None: worker.guard.loop.wait_for(
                worker.take(TrialRequest(case, 1), play or Play())
            )
