"""Take trials on a Dask cluster.

Each of Dask's workers gets a copy of the suite's files, and keeps a supervised child process that
takes the trials. A trial is one Dask task, and a worker's questions travel on Dask queues. Dask is
optional, so nothing here imports it until a cluster is asked for.
"""

import io
import logging
import math
import os
import pickle
import shutil
import tempfile
import threading
import time
import uuid
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from nofluke.formats import limits
from nofluke.formats.text import shown
from nofluke.formats.writes import refuse_if_no_space
from nofluke.model.errors import Problem, UsageError, raise_problems
from nofluke.model.trial import Trial, TrialRequest, lost_trial
from nofluke.retry.ledger import Ledger
from nofluke.retry.throttle import Throttle
from nofluke.suite.case_files import files_under
from nofluke.workers.guard import Guard
from nofluke.workers.loop import Loop
from nofluke.workers.protocol import Results, answer, decode_trial, encode_trial, remote_owner
from nofluke.workers.supervisor import Supervisor, limits_of
from nofluke.workers.worker import Listeners, Worker
from nofluke.workers.workload import Workload, WorkloadFiles

_SECONDS_WITHOUT_WORKERS = 60
_SECONDS_TO_CONNECT = 10
_SECONDS_BETWEEN_CHECKS = 5
_SECONDS_FOR_AN_ANSWER = 120
_MOST_LOCAL_WORKERS = 8
_WORKER_LOST = "The worker that ran the trial was lost."
_STARTING = threading.Lock()


@contextmanager
def cluster_worker(
    address: str, workload: Workload, ledger: Ledger, listeners: Listeners
) -> Iterator[Worker]:
    """Start a cluster on loopback if `address` is "dask", or else join the one that is there."""
    if address != "dask" and not address.startswith(("tcp://", "tls://")):
        fix = "Use local, dask, or a scheduler's address such as tcp://127.0.0.1:8786."
        raise UsageError(f'--executor "{address}" is not known', fix=fix)
    try:
        from distributed import WorkerPlugin
    except ImportError:
        fix = 'Install nofluke with its extra: pip install ".[dask]" in its checkout.'
        raise UsageError("--executor needs Dask", fix=fix) from None

    class RunPlugin(_RunOnDaskWorker, WorkerPlugin):
        """Dask also gives a plugin to the workers that join later."""

    config, name = workload.suite.config, f"nofluke-{workload.run_id}-{os.urandom(4).hex()}"
    plugin = RunPlugin(name, workload)
    throttle = Throttle(config.concurrency, config.requests_per_minute)
    with ExitStack() as stack:
        client = _connect(address, config.concurrency, stack)
        coordinator = _Coordinator(client, name, ledger, listeners, throttle)
        stack.callback(coordinator.close)
        coordinator.load(plugin)
        guard = stack.enter_context(closing(Guard()))
        yield Worker(
            lambda request, _=None: guard.on_thread(partial(coordinator.take, request)), guard
        )


def _connect(address: str, concurrency: int, stack: ExitStack) -> Any:
    import dask
    import distributed

    target: Any = address
    if address == "dask":
        workers = min(os.cpu_count() or 1, _MOST_LOCAL_WORKERS, concurrency)
        stack.enter_context(dask.config.set({"distributed.scheduler.allowed-failures": 0}))
        # Without these addresses, Dask listens on every interface and probes an outside host.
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


class _MayStart(NamedTuple):
    """Claim a trial. Dask runs a lost worker's tasks again, and no trial may start twice."""

    request: TrialRequest


class _Coordinator:
    """The owner's side: it hands out trials, and answers the workers' messages."""

    def __init__(
        self, client: Any, name: str, ledger: Ledger, listeners: Listeners, throttle: Throttle
    ) -> None:
        self._client, self._name, self._throttle = client, name, throttle
        self._answer = partial(answer, ledger=ledger, listeners=listeners)
        self._queues = _Queues(name, client)
        self._claimed: set[TrialRequest] = set()
        self._workers_seen = time.monotonic()
        threading.Thread(target=self._queues.serve, args=(self._reply,), daemon=True).start()

    def load(self, plugin: "_RunOnDaskWorker") -> None:
        """Have each worker load the suite. Raises UsageError if one cannot."""
        client = self._client
        try:
            client.wait_for_workers(1, timeout=_SECONDS_WITHOUT_WORKERS)
            client.register_plugin(plugin, name=self._name)
            loads = [
                client.submit(_load, self._name, pure=False, workers=[at], allow_other_workers=True)
                for at in client.nthreads()
            ]
            problems: list[Problem] = next(filter(None, client.gather(loads)), [])
        except (TimeoutError, ImportError, RuntimeError) as error:
            refuse_if_no_space(error)
            fix = "Start workers that have this version of nofluke and the target's dependencies."
            raise UsageError(f"the cluster cannot run the suite: {error}", fix=fix) from None
        raise_problems(problems)

    def take(self, request: TrialRequest) -> Trial:
        """Block until the trial is done. A task lost before its trial started is sent again."""
        from distributed import KilledWorker

        while wait := self._throttle.admit(holding_slot=True):
            time.sleep(wait)
        try:
            while True:
                try:
                    return self._run_task(request)
                except KilledWorker:
                    if request in self._claimed:
                        return lost_trial(request, _WORKER_LOST)
        except Exception as error:
            refuse_if_no_space(error)
            return lost_trial(request, f"The cluster lost the trial: {error!r}")
        finally:
            self._claimed.discard(request)

    def close(self) -> None:
        with suppress(Exception):
            self._queues.tell(None)
            self._client.unregister_worker_plugin(self._name)

    def _run_task(self, request: TrialRequest) -> Trial:
        # Without pure=False, Dask would answer a repeated task from its memory.
        future = self._client.submit(_take, self._name, request, pure=False, retries=0)
        while self._has_workers():
            with suppress(TimeoutError):
                results: Results = future.result(_SECONDS_BETWEEN_CHECKS)
                self._answer(results)
                return decode_trial(results.trials[0])
        return lost_trial(request, "The cluster has no worker left.")

    def _has_workers(self) -> bool:
        if (
            time.monotonic() - self._workers_seen > _SECONDS_BETWEEN_CHECKS
            and self._client.nthreads()
        ):
            self._workers_seen = time.monotonic()
        return time.monotonic() - self._workers_seen < _SECONDS_WITHOUT_WORKERS

    def _reply(self, message: object) -> bool:
        if not isinstance(message, _MayStart):
            return self._answer(message)
        is_first = message.request not in self._claimed
        self._claimed.add(message.request)
        return is_first


class _Queues:
    """Carries messages from Dask's workers to the owner. Each question gets a queue to reply on."""

    def __init__(self, name: str, client: Any) -> None:
        from distributed import Queue

        self._queue: Callable[[str], Any] = partial(Queue, client=client)
        self._messages = self._queue(name)

    def tell(self, message: object, reply_to: str | None = None) -> None:
        self._messages.put(pickle.dumps((message, reply_to)))

    def ask(self, message: object) -> bool:
        with closing(self._queue(f"{self._messages.name}-{uuid.uuid4()}")) as replies:
            self.tell(message, replies.name)
            return bool(replies.get(timeout=_SECONDS_FOR_AN_ANSWER))

    def serve(self, reply: Callable[[object], bool]) -> None:
        """Answer messages until one is None, or the client has closed."""
        with suppress(Exception):
            while True:
                message, reply_to = pickle.loads(self._messages.get())
                if message is None:
                    return
                is_given = reply(message)
                if reply_to:
                    with closing(self._queue(reply_to)) as replies:
                        replies.put(is_given)


def _load(name: str) -> list[Problem]:
    """The Dask task that loads the suite on a worker."""
    return _run_here(name).load()


def _take(name: str, request: TrialRequest) -> Results:
    """The Dask task that takes one trial."""
    return _run_here(name).take(request)


def _run_here(name: str) -> "_RunOnDaskWorker":
    from distributed import get_worker

    run = get_worker().plugins[name]
    assert isinstance(run, _RunOnDaskWorker)
    return run


class _RunOnDaskWorker:
    """A Dask worker's side of a run. It is made in the owner's process, and sent as a plugin."""

    def __init__(self, name: str, workload: Workload) -> None:
        self._name, self._bundle, self._limits = name, _pack(workload), limits_of(workload.suite)
        self._supervisor: Supervisor | None = None
        self._folder: Path | None = None

    def load(self) -> list[Problem]:
        """Start the child process, unless it is running. Returns what kept it from loading."""
        with _STARTING:
            try:
                self._supervisor = self._supervisor or self._start()
            except UsageError as error:
                return error.problems
        return []

    def take(self, request: TrialRequest) -> Results:
        if problems := self.load():
            trial = lost_trial(request, f"A worker could not load the suite: {problems[0]}")
        elif self._supervisor and self._queues.ask(_MayStart(request)):
            trial = self._loop.wait_for(self._supervisor.take(request))
        else:
            trial = lost_trial(request, _WORKER_LOST)
        return Results([encode_trial(trial)], self._ledger.drain())

    def teardown(self, worker: Any) -> None:
        if self._supervisor:
            self._supervisor.close()
            self._loop.close()
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)

    def _start(self) -> Supervisor:
        from distributed import get_client

        self._queues = _Queues(self._name, get_client())
        self._ledger, listeners = remote_owner(self._queues.ask, self._queues.tell)
        self._folder = self._folder or Path(tempfile.mkdtemp(prefix="nofluke-worker-")).resolve()
        files = self._bundle.unpack(self._folder)
        supervisor = Supervisor(files, self._limits, self._ledger, listeners)
        try:
            supervisor.load()
        except UsageError:
            supervisor.close()
            raise
        self._loop = Loop()
        return supervisor


class _Bundle(NamedTuple):
    """A zip archive of a workload's files. `root` is the folder that its names start from."""

    archive: bytes
    root: Path
    files: WorkloadFiles

    def unpack(self, folder: Path) -> WorkloadFiles:
        with zipfile.ZipFile(io.BytesIO(self.archive)) as archive:
            for member in archive.infolist():
                Path(archive.extract(member, folder)).chmod(member.external_attr >> 16 & 0o777)
        search = [folder / path.relative_to(self.root) for path in self.files.search]
        for path in search:
            path.mkdir(parents=True, exist_ok=True)
        suite_file = folder / self.files.suite_file.relative_to(self.root)
        return self.files._replace(suite_file=suite_file, search=search)


def _pack(workload: Workload) -> _Bundle:
    suite, paths = workload.suite, _files_to_send(workload)
    if sum(path.stat().st_size for path in paths) > limits.DOCUMENT_BYTES:
        raise UsageError(
            f"is over the limit of {limits.DOCUMENT_BYTES // limits.MIB} MiB for workers",
            place=shown(suite.folder),
            fix="Give the suite a folder of its own, and put large data where workers can read it.",
        )
    root = Path(os.path.commonpath([*workload.search, *(path.parent for path in paths)]))
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for path in paths:
            archive.write(path, path.relative_to(root))
    assert workload.fingerprint is not None
    files = WorkloadFiles(
        suite.path,
        workload.search,
        suite.overrides,
        suite.config.repeats,
        workload.run_id,
        list(suite.cases),
        workload.fingerprint,
    )
    return _Bundle(data.getvalue(), root, files)


def _files_to_send(workload: Workload) -> list[Path]:
    """All that is fingerprinted, and the suite's folder less hidden files, which may hold keys."""
    suite, cases = workload.suite, workload.suite.cases.values()
    beside = [
        path
        for path in files_under(suite.folder)
        if not any(part.startswith(".") for part in path.relative_to(suite.folder).parts)
    ]
    folders = {case.workspace for case in cases if case.workspace}
    folders |= {case.folder for case in cases} - {suite.folder}
    in_folders = (file for folder in folders for file in files_under(folder))
    every = (*beside, *workload.code, *(case.path for case in cases), *in_folders)
    return sorted({Path(os.path.normpath(path)) for path in every})
