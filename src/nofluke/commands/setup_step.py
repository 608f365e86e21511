"""`exec --setup`: a bounded retry for a step that installs or downloads, and never for evals."""

import re
import time
from collections.abc import Callable, Sequence
from itertools import dropwhile, pairwise
from pathlib import PurePath

from msgspec import Struct

from nofluke.audit.lint.shell import parse
from nofluke.model.errors import UsageError
from nofluke.model.policy import RetryPolicy
from nofluke.workers.foreground import run_child

_LAUNCHERS = re.compile(r"python[\d.]*|uvx?|poetry|npx|npm|pnpm|yarn|bunx?|run|exec|dlx|-.*")
_TEST_COMMAND = re.compile(
    r"(pytest|vitest|jest|mocha|test|nofluke (run|exec)|promptfoo\S* eval|inspect eval\S*"
    r"|harbor run|(playwright|go|cargo|mvnw?|gradlew?|dotnet) test|cargo nextest run)( |$)"
)


class SetupResult(Struct, frozen=True):
    """How a set-up step ended. `exit_code` is the last attempt's, or None if it was killed."""

    succeeded: bool
    attempts: int
    retries: int
    exit_code: int | None


def run_setup(
    command: Sequence[str],
    policy: RetryPolicy,
    *,
    say: Callable[[str], None],
    timeout: float | None = None,
    keep_stdout: bool = False,
    sleep: Callable[[float], None] = time.sleep,
) -> SetupResult:
    """Run the command, with the retries that `[retry]` allows unless it cannot even start."""
    _refuse_tests(command)
    wait, retries = policy.delay, 0
    while True:
        ended = run_child(command, timeout=timeout, keep_stdout=keep_stdout)
        if ended.code == 0:
            return SetupResult(True, retries + 1, retries, 0)
        failure = f"setup attempt {retries + 1} of {policy.count + 1} {ended.how}"
        if retries == policy.count or not ended.started:
            say(failure)
            return SetupResult(False, retries + 1, retries, ended.code)
        wait = min(wait, policy.max_wait)
        say(f"{failure}; trying again in {wait:g} s")
        sleep(wait)
        wait, retries = wait * policy.backoff, retries + 1


def _refuse_tests(command: Sequence[str]) -> None:
    if {"--version", "--help"} & set(command):
        return
    if PurePath(command[0]).name in ("sh", "bash"):  # workflows pass their set-up as `sh -c`
        for flag, script in pairwise(command):
            for inner in parse(script) if re.fullmatch(r"-[a-z]*c", flag) else ():
                _refuse_tests(inner.texts)
    words = list(dropwhile(_LAUNCHERS.fullmatch, [PurePath(command[0]).name, *command[1:]]))
    if command[0] != "test" and (found := _TEST_COMMAND.match(" ".join(words))):
        raise UsageError(
            f'"{found[1]}" runs tests, and retrying tests until they pass hides regressions',
            place="--setup",
            fix="Repeat them: nofluke exec --repeats 3 --report PATH -- COMMAND",
        )
