"""Open the worker for a plan."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace

from nofluke.commands.suite_run.planning import Plan
from nofluke.model.trial import TrialRequest
from nofluke.retry.ledger import Ledger
from nofluke.workers.worker import Listeners, Worker, open_worker


def executor_for(  # transitional
    plan: Plan,
    address: str | None,
    ledger: Ledger,
    on_write: Callable[[TrialRequest], None],
    *,
    remark: Callable[[str], None] = lambda _: None,
    supervised: bool = True,
) -> AbstractContextManager[Worker]:
    workload = replace(plan.job, code=plan.code, fingerprint=plan.run.fingerprint)
    listeners = Listeners(on_write, remark)
    return open_worker(workload, ledger, listeners, executor=address, supervised=supervised)
