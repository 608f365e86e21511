"""A suite at another commit: that commit's target and settings, on today's cases and checks."""

import shutil
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from nofluke.formats.references import module_file
from nofluke.formats.templates import TemplateError
from nofluke.formats.text import place
from nofluke.lifecycle.checkout import Checkout
from nofluke.lifecycle.renames import under_todays_ids
from nofluke.lifecycle.source import CommitCases
from nofluke.model.errors import Problem, UsageError
from nofluke.model.summary import Definition, Doubt
from nofluke.sources.changed_graders import grader_doubts
from nofluke.sources.suite_plan import Plan
from nofluke.store.git import git_names
from nofluke.suite.loader import load_suite, read_config
from nofluke.trial.assembly import chat_target
from nofluke.workers.workload import Surroundings, Version, Workload


class SuiteAtCommit:
    """A commit that has no suite file of its own gets today's. For a chat target that is nearly
    today's whole version, so it is only worth running if the user named that commit."""

    def __init__(self, plan: Plan, checkout: Checkout, *, is_named: bool = True) -> None:
        self._plan, self._checkout, self._is_named = plan, checkout, is_named
        self._suite, self._lacking = plan.suite, set[str]()

    def workload(self) -> Workload:
        suite = self._suite.only(name for name in self._suite.cases if name not in self._lacking)
        return replace(self._plan.workload, suite=suite, base_version=self._version)

    @cached_property
    def cases(self) -> CommitCases:
        """How the commit compares with today's, as far as its files show without running it."""
        suite, checkout, file = self._suite, self._checkout, self._own_file
        if file is None and suite.target.chat and not self._is_named:
            raise UsageError(f"commit {checkout.commit[:7]} does not have this suite yet")
        config = self._version.config
        doubts = grader_doubts(self._plan.workload, checkout, config if file else None)
        if file is None and (suite.config.settings or suite.target.chat):
            doubts.append(Doubt("settings", suite.path.name))
        if config.timeout > suite.config.timeout:
            doubts.append(Doubt("settings", "timeout"))
        if config.env_file != suite.config.env_file:
            doubts.append(Doubt("settings", "env_file"))
        found = self._compared_requests() if config.target and config.target.chat else CommitCases()
        if config.fixture or suite.config.fixture or checkout.changed_env_file:
            # The same first request does not show that the tools, or the endpoint, are the same.
            found = found._replace(unchanged=())
        if config.fixture is None:
            self._lacking.update(n for n, case in suite.cases.items() if "state" in case.expect)
            found = found._replace(lacking=tuple(n for n in suite.cases if n in self._lacking))
        with suppress(UsageError):
            cases = load_suite(file, suite.overrides).cases if file else {}
            own = {name: Definition(case.hash) for name, case in cases.items()}
            own = under_todays_ids(own, self._plan.run)
            removed = tuple(name for name in own if name not in self._plan.case_ids)
            found = found._replace(
                hashes={n: case.hash for n, case in own.items()}, removed=removed
            )
        return found._replace(doubts=tuple(doubts))

    def _compared_requests(self) -> CommitCases:
        """Which cases both chat targets ask alike, and which the commit's prompt cannot ask."""
        suite, version = self._suite, self._version
        before = chat_target(version)
        now = (
            chat_target(self._plan.workload.version)
            if suite.target.chat and self._own_file
            else None
        )
        same, unfilled = [], {}
        for case in suite.cases.values():
            try:
                request = before.request_for(case.input, version.config.settings)
            except TemplateError as error:
                unfilled[case.id] = Problem(str(error), place(case.path, case.line), error.fix)
                continue
            with suppress(TemplateError):  # Loading today's version reports it.
                if now and now.request_for(case.input, suite.config.settings) == request:
                    same.append(case.id)
        self._lacking.update(unfilled)
        failure = next(iter(unfilled.values()), None)
        return CommitCases(lacking=tuple(unfilled), load_failure=failure, unchanged=tuple(same))

    @cached_property
    def _own_file(self) -> Path | None:
        """The commit's suite file, or None if the suite is newer than the code that it tests."""
        folder, checkout = self._suite.folder.resolve(), self._checkout
        if not folder.is_relative_to(checkout.today):
            fix = "Run nofluke from inside the repository that holds the suite."
            raise UsageError("the suite is outside this repository", fix=fix)
        file = checkout.counterpart(folder) / self._suite.path.name
        is_lent = checkout.supplies.product_at(file.relative_to(checkout.root))
        return file if file.is_file() and not is_lent else None

    @cached_property
    def _version(self) -> Version:
        suite, base, file = self._suite, self._checkout, self._own_file
        search = [base.counterpart(folder.resolve()) for folder in self._plan.workload.search]
        if file:
            config, document = read_config(file, suite.overrides)
        else:
            search[0].mkdir(parents=True, exist_ok=True)
            copy = Path(shutil.copy(suite.path, search[0]))
            config, document = suite.config, replace(suite.document, path=copy)
        if config.target is None:
            fix = "Name a commit whose suite has one."
            raise UsageError(f"commit {base.commit[:7]} has no [target]", fix=fix)
        for reference in filter(None, (config.target.python, config.fixture)):
            _require_module(reference, search, base)
        if words := config.target.words:
            target = config.target.model_copy(update={"command": tuple(map(base.own, words))})
            config = config.model_copy(update={"target": target})
        surroundings = Surroundings(base.folder, base.environment, base.hook)
        if config.fixture or (config.target and config.target.python):
            surroundings = surroundings._replace(python=base.python)
        return Version(config, document, search, surroundings)


def _require_module(reference: str, search: list[Path], base: Checkout) -> None:
    """Without this the commit could import an installed copy of today's code, and a version that is
    compared with itself is always green."""
    module = reference.rpartition(":")[0]
    if not module or module_file(module, search):
        return
    stem = module.replace(".", "/")
    elsewhere = ("ls-files", "-z", "--", f"*/{stem}.py", f"*/{stem}/__init__.py")
    if not git_names(base.root, *elsewhere):
        raise UsageError(
            f'commit {base.commit[:7]} has no module "{module}"',
            fix="Name a commit that has it, or have base_setup under [gate] build it.",
        )
