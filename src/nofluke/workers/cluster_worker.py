"""The Dask worker's side of a run: it keeps a child process, and passes its questions on."""

import shutil
import tempfile
import threading
import uuid
from pathlib import Path
from typing import Any

from distributed import Queue, WorkerPlugin, get_client, get_worker

from nofluke.model.errors import Problem, UsageError
from nofluke.model.trial import Trial, TrialRequest, lost_trial
from nofluke.retry.ledger import RemoteLedger
from nofluke.workers.assembly import Listeners
from nofluke.workers.bundle import Bundle
from nofluke.workers.cluster import Question
from nofluke.workers.loop import Loop
from nofluke.workers.losses import Limits
from nofluke.workers.supervisor import Supervisor

_SECONDS_FOR_AN_ANSWER = 120
_STARTING = threading.Lock()


class RunOnWorker(WorkerPlugin):
    """A plugin, so that workers that join later get the suite too."""

    def __init__(self, name: str, bundle: Bundle, limits: dict[str, Limits]) -> None:
        self.name, self._bundle, self._limits = name, bundle, limits
        self._supervisor: Supervisor | None = None
        self._folder: Path | None = None

    def supervisor(self) -> Supervisor:
        with _STARTING:
            if self._supervisor is None:
                self._client = get_client()
                self._questions = Queue(self.name, self._client)
                self._folder = self._folder or Path(tempfile.mkdtemp(prefix="nofluke-worker-"))
                self._supervisor = self._start(self._folder.resolve())
            return self._supervisor

    def take(self, request: TrialRequest) -> tuple[Trial, Question]:
        """The trial, and a last question that carries the counts that were not yet sent."""
        taking = self.supervisor().take(request)
        return self._loop.wait_for(taking), ("note", *self._ledger.drain())

    def _start(self, folder: Path) -> Supervisor:
        self._loop = Loop()
        self._ledger = RemoteLedger(lambda *counts: self.ask(("retry", *counts)))
        listeners = Listeners(
            on_write=lambda request: self.ask(("write", *request)),
            remark=lambda text: self._questions.put([None, "remark", text]),
        )
        spec = self._bundle.unpack(folder)
        supervisor = Supervisor(spec, self._limits, self._ledger, listeners)
        try:
            supervisor.load()
        except UsageError:
            supervisor.close()
            raise
        return supervisor

    def ask(self, question: Question) -> bool:
        answers = Queue(f"{self.name}-{uuid.uuid4()}", self._client)
        try:
            self._questions.put([answers.name, *question])
            return bool(answers.get(timeout=_SECONDS_FOR_AN_ANSWER))
        finally:
            answers.close()

    def teardown(self, worker: Any) -> None:
        if self._supervisor:
            self._supervisor.close()
            self._loop.close()
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)


def _plugin(name: str) -> RunOnWorker:
    plugin = get_worker().plugins[name]
    assert isinstance(plugin, RunOnWorker)
    return plugin


def prepare(name: str) -> list[Problem]:
    try:
        _plugin(name).supervisor()
    except UsageError as error:
        return error.problems
    return []


def take(name: str, request: TrialRequest) -> tuple[Trial, Question | None]:
    """Dask runs a lost worker's tasks again. Claiming the trial first keeps it to one start."""
    if problems := prepare(name):
        return lost_trial(request, f"A worker could not load the suite: {problems[0]}"), None
    plugin = _plugin(name)
    if not plugin.ask(("claim", *request)):
        return lost_trial(request, "The worker that ran the trial was lost."), None
    return plugin.take(request)
