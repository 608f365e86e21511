"""The child's side of `child`."""

import os
import pickle
import sys
from contextlib import ExitStack
from pathlib import Path

from nofluke.model.errors import UsageError
from nofluke.model.trial import Trial, TrialRequest
from nofluke.retry.ledger import RemoteLedger
from nofluke.runner.assembly import Version, Workload, local_executor
from nofluke.runner.child import Channel, ChildSpec, Question, take_over_pipes
from nofluke.suite.fingerprint import changed_parts, code_files, fingerprint
from nofluke.suite.loading import Suite, load_suite, read_config
from nofluke.targets.old_code import OldCheckout


def main() -> None:
    incoming, outgoing = take_over_pipes()

    def take(request: TrialRequest) -> tuple[Trial, Question]:
        return executor.guard.loop.wait_for(executor.take(request)), ("note", *ledger.drain())

    channel = Channel(incoming, outgoing, take)
    ledger = RemoteLedger(lambda *counts: channel.call(("retry", *counts)))
    with ExitStack() as stack:
        problems = []
        try:
            job = _load(pickle.load(incoming))
            opened = local_executor(job, ledger, lambda request: channel.call(("write", *request)))
            executor = stack.enter_context(opened)
        except UsageError as error:
            problems = error.problems
        pickle.dump(problems, outgoing)
        outgoing.flush()
        if not problems:
            with executor.session():
                channel.serve()
    sys.stdout.flush()
    os._exit(0)  # a hung target's threads must not keep the process


def _load(spec: ChildSpec) -> Workload:
    suite = load_suite(spec.suite_file, spec.overrides).with_repeats(spec.repeats)
    if spec.fingerprint:
        found = fingerprint(suite, code_files(suite, spec.search))
        if changed := changed_parts(spec.fingerprint, found):
            raise UsageError(
                f"the {changed} that reached the worker differs from this run's",
                fix="Do not edit the suite during a run, and list the target's files under `code`.",
            )
    return Workload(suite.only(spec.cases), spec.search, spec.run_id, _old_version(spec, suite))


def _old_version(spec: ChildSpec, suite: Suite) -> Version | None:
    if spec.old_suite_file is None or spec.old_search is None:
        return None
    config, document = read_config(spec.old_suite_file, spec.overrides)
    if config.target is None:
        fix = "Name a commit whose suite has one."
        raise UsageError("the old version has no [target]", place=document.place(), fix=fix)
    roots = (Path(os.path.commonpath(search)) for search in (spec.search, spec.old_search))
    return Version(config, document, spec.old_search, OldCheckout(*roots))


if __name__ == "__main__":
    main()
