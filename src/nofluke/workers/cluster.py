"""Take trials on a Dask cluster. The retry budget and the journal stay in this process."""

import logging
import math
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from nofluke.model.errors import Problem, UsageError, raise_problems
from nofluke.model.trial import Trial, TrialRequest, lost_trial
from nofluke.retry.ledger import Ledger
from nofluke.retry.throttle import Throttle
from nofluke.workers.assembly import Executor, Listeners, on_threads
from nofluke.workers.bundle import ChildSpec, pack
from nofluke.workers.guard import Guard
from nofluke.workers.losses import limits_of
from nofluke.workers.workload import Workload

_SECONDS_WITHOUT_WORKERS = 60
_SECONDS_TO_CONNECT = 10
_SECONDS_BETWEEN_CHECKS = 5
_MOST_LOCAL_WORKERS = 8

# For the process that keeps the budget and the journal: a kind, and its details.
Question = tuple[Any, ...]


@contextmanager
def cluster_executor(
    address: str,
    job: Workload,
    spec: ChildSpec,
    code: list[Path],
    ledger: Ledger,
    listeners: Listeners,
) -> Iterator[Executor]:
    if address != "dask" and not address.startswith(("tcp://", "tls://")):
        fix = "Use local, dask, or a scheduler's address such as tcp://127.0.0.1:8786."
        raise UsageError(f'--executor "{address}" is not known', fix=fix)
    try:
        from nofluke.workers import cluster_worker
    except ImportError:
        fix = 'Install nofluke with its extra: pip install ".[dask]" in its checkout.'
        raise UsageError("--executor needs Dask", fix=fix) from None
    config, name = job.suite.config, f"nofluke-{job.run_id}-{os.urandom(4).hex()}"
    plugin = cluster_worker.RunOnWorker(name, pack(job.suite, code, spec), limits_of(job.suite))
    with ExitStack() as stack:
        client = _connect(address, config.concurrency, stack)
        coordinator = _Coordinator(
            client,
            name,
            ledger,
            listeners,
            Throttle(config.concurrency, config.requests_per_minute),
        )
        stack.callback(coordinator.close)
        try:
            client.wait_for_workers(1, timeout=_SECONDS_WITHOUT_WORKERS)
            client.register_plugin(plugin, name=name)
            checks = [
                client.submit(
                    cluster_worker.prepare,
                    name,
                    pure=False,
                    workers=[worker],
                    allow_other_workers=True,
                )
                for worker in client.nthreads()
            ]
            problems: list[Problem] = next(filter(None, client.gather(checks)), [])
        except (TimeoutError, ImportError, RuntimeError) as error:
            fix = "Start workers that have this version of nofluke and the target's dependencies."
            raise UsageError(f"the cluster cannot run the suite: {error}", fix=fix) from None
        raise_problems(problems)
        guard = stack.enter_context(closing(Guard()))
        yield Executor(on_threads(coordinator.take, guard), guard)


def _connect(address: str, concurrency: int, stack: ExitStack) -> Any:
    import dask
    import distributed

    target: Any = address
    if address == "dask":
        workers = min(os.cpu_count() or 1, _MOST_LOCAL_WORKERS, concurrency)
        stack.enter_context(dask.config.set({"distributed.scheduler.allowed-failures": 0}))
        # Without these, Dask listens on every interface and probes an outside address.
        target = distributed.LocalCluster(
            n_workers=workers,
            threads_per_worker=math.ceil(concurrency / workers),
            processes=True,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            memory_limit=0,
            silence_logs=logging.CRITICAL,
        )
        stack.enter_context(target)
    try:
        return stack.enter_context(
            distributed.Client(target, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
        )
    except (OSError, ValueError, TypeError) as error:
        fix = "Check the address, and that `dask scheduler` is running there."
        raise UsageError(f"--executor: cannot reach {address}: {error}", fix=fix) from None


class _Coordinator:
    """Hands trials out, and answers the workers' questions."""

    def __init__(
        self, client: Any, name: str, ledger: Ledger, listeners: Listeners, throttle: Throttle
    ) -> None:
        from distributed import Queue

        self._client, self._name, self._throttle = client, name, throttle
        self._ledger, self._listeners = ledger, listeners
        self._queue: Callable[..., Any] = Queue
        self._questions = Queue(name, client)
        self._claimed: set[TrialRequest] = set()
        self._workers_seen = time.monotonic()
        threading.Thread(target=self._answer_questions, daemon=True).start()

    def take(self, request: TrialRequest) -> Trial:
        from distributed import KilledWorker

        while wait := self._throttle.admit(holding_slot=True):
            time.sleep(wait)
        try:
            while True:
                try:
                    return self._result(request)
                except KilledWorker:
                    if request in self._claimed:
                        return lost_trial(request, "The worker that ran the trial was lost.")
        except Exception as error:
            return lost_trial(request, f"The cluster lost the trial: {error!r}")
        finally:
            self._claimed.discard(request)

    def close(self) -> None:
        with suppress(Exception):
            self._questions.put(None)
            self._client.unregister_worker_plugin(self._name)

    def _result(self, request: TrialRequest) -> Trial:
        from nofluke.workers import cluster_worker

        # pure=False, or Dask would answer a repeated task from its memory.
        future = self._client.submit(
            cluster_worker.take, self._name, request, pure=False, retries=0
        )
        while self._has_workers():
            with suppress(TimeoutError):
                taken: tuple[Trial, Question | None] = future.result(_SECONDS_BETWEEN_CHECKS)
                trial, counts = taken
                if counts:
                    self._answer(*counts)
                return trial
        return lost_trial(request, "The cluster has no worker left.")

    def _has_workers(self) -> bool:
        if (
            time.monotonic() - self._workers_seen > _SECONDS_BETWEEN_CHECKS
            and self._client.nthreads()
        ):
            self._workers_seen = time.monotonic()
        return time.monotonic() - self._workers_seen < _SECONDS_WITHOUT_WORKERS

    def _answer_questions(self) -> None:
        with suppress(Exception):  # the client has closed
            while (message := self._questions.get()) is not None:
                reply_to, kind, *details = message
                answer = self._answer(kind, *details)
                if reply_to:
                    answers = self._queue(reply_to, self._client)
                    answers.put(answer)
                    answers.close()

    def _answer(self, kind: str, *details: Any) -> bool:
        if kind in ("note", "retry"):
            self._ledger.note(*details)
            return kind == "retry" and self._ledger.take()
        if kind == "remark":
            self._listeners.remark(*details)
            return True
        request = TrialRequest(*details)
        if kind == "write":
            self._listeners.on_write(request)
            return True
        is_first = request not in self._claimed
        self._claimed.add(request)
        return is_first
