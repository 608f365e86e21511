"""Trials whose answers are already known. They are graded as any others are, with no target."""

from collections import Counter
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from nofluke.lifecycle.stops import Stop, refusal_in
from nofluke.model.errors import UsageError
from nofluke.model.summary import Summary
from nofluke.model.trial import Trial, TrialRequest
from nofluke.report.progress import RunStatus, ShowStatus
from nofluke.retry.ledger import Ledger
from nofluke.store.journal import TRIALS_FILE, read_trials
from nofluke.store.runs import StoredRun
from nofluke.workers.pool import Pool
from nofluke.workers.worker import Listeners, open_worker
from nofluke.workers.workload import Workload


def planned_trials(stored: StoredRun) -> list[Trial]:
    """The planned trials of a suite's run, each as it was last taken."""
    run = stored.summary
    require_a_suite(run, stored.folder)
    trials = {t.request: t for t in read_trials(stored.folder) if t.phase == "planned"}
    return [trials[request] for request in sorted(trials) if request.case in run.cases]


def require_a_suite(run: Summary, folder: Path) -> None:
    if run.origin not in ("run", "measure"):
        raise UsageError(
            f"its origin is {run.origin}, so it has no outputs that a suite's checks graded",
            place=f"run {run.run_id}",
            fix="Name a run that `nofluke run` made.",
        )
    if not (folder / TRIALS_FILE).exists():
        raise UsageError(
            "only its summary is here, and a summary holds no output",
            place=f"run {run.run_id}",
            fix="Give the whole run folder, as from a CI artifact.",
        )


def grade_answers(
    workload: Workload, ledger: Ledger, record: Callable[[Trial], None], show: ShowStatus
) -> Stop | None:
    """Grade each of the workload's `answers`. Returns why it had to stop early, if it did."""
    requests = [TrialRequest(*key) for key in workload.answers or ()]
    outcomes, stops = Counter[str](), list[Stop]()

    def add(trial: Trial) -> None:
        record(trial)
        outcomes[trial.outcome] += 1
        if stop := refusal_in(trial):
            stops.append(stop)
            pool.stop_soon()

    def tick() -> None:
        counts = outcomes["fail"], outcomes["error"], 0
        show(RunStatus("grading", outcomes.total(), len(requests), *counts))

    if not requests:
        return None
    with open_worker(workload, ledger, Listeners(lambda request: None)) as worker:
        pool = Pool(
            worker.take,
            worker.guard,
            concurrency=workload.suite.config.concurrency,
            may_start=lambda request: True,
            record=add,
            tick=tick,
        )
        with closing(pool), worker.session():
            pool.run(requests, len(requests))
    return stops[0] if stops else None
