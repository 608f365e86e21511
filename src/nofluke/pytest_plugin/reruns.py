"""The options of pytest-rerunfailures, as our retry policy.

They are taken off the command line before it is parsed, and never defined. So they cannot clash
with another plugin's, and without `--nofluke` they are that plugin's or else an error.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import pytest

from nofluke.audit.lint.reruns import spares_wrong_answers
from nofluke.model.summary import CaseResult
from nofluke.model.words import counted, percent
from nofluke.pytest_plugin.numbers import number_for

# Of two options for one key, the later wins.
_NUMBERS = {
    "--reruns": "count",
    "--force-reruns": "count",
    "--reruns-delay": "delay",
    "--reruns-delay-backoff-factor": "backoff",
    "--max-suite-reruns": "budget",
}
_ONLY = "--only-rerun"
_IN_INI = ("--reruns", "--reruns-delay", "--reruns-delay-backoff-factor", _ONLY)
_NOT_TAKEN = ("--rerun-except", "--rerun-exclude-path", "--fail-on-flaky")
_GIVEN = pytest.StashKey[dict[str, list[str]]]()


def take_rerun_options(config: pytest.Config, parser: pytest.Parser, args: list[str]) -> None:
    given = config.stash[_GIVEN] = {}
    kept, words = [], iter(args)
    for word in words:
        name, equals, value = word.partition("=")
        if name in _NUMBERS or name == _ONLY:
            given.setdefault(name, []).append(value if equals else next(words, ""))
        else:
            kept += [word, *words] if word == "--" else [word]
    args[:] = kept
    # An option that nobody defines has had its value read as a path.
    config.known_args_namespace.file_or_dir = parser.parse_known_args(args).file_or_dir
    for name in _IN_INI:
        kind: Any = "linelist" if name == _ONLY else "string"
        parser.addini(_key(name), f"as {name}: sets nofluke's retry policy", type=kind)


def retry_changes(
    config: pytest.Config, also: tuple[str, ...]
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each option that was given, with the keys of `[retry]` that it sets."""
    for name, key in _NUMBERS.items():
        for value in _values(config, name)[-1:]:
            yield name, {key: number_for(name, value, whole=key in ("count", "budget"))}
    if patterns := _values(config, _ONLY):
        # A pattern as wide as "Error" narrows nothing, and must not make every crash a fault.
        named = [pattern for pattern in patterns if spares_wrong_answers([pattern])]
        yield _ONLY, {"only": patterns, "also": [*also, *named]}


def rerun_notes(config: pytest.Config, cases: Mapping[str, CaseResult]) -> Iterator[str]:
    for name in _NOT_TAKEN:
        if _values(config, name):
            yield f"{name} has no effect under --nofluke. `only` under [retry] narrows the retries."
    for name in ("--force-reruns", "--reruns"):
        for reruns in map(int, _values(config, name)[-1:]):
            if reruns and not spares_wrong_answers(_values(config, _ONLY)):
                hidden = _what_was_hidden(reruns, cases)
                yield f"{name} {reruns} now retries transport faults only. {hidden}"
            return


def _what_was_hidden(reruns: int, cases: Mapping[str, CaseResult]) -> str:
    rates = {n: c.passes / c.counts.graded for n, c in cases.items() if c.passes and c.failures}
    if not rates:
        shown = percent(1 - 0.4 ** (reruns + 1))
        return f"Without --nofluke, a test that fell to 60% would be green {shown} of the time."
    worst = min(rates, key=lambda name: (rates[name], name))
    shown = percent(1 - (1 - rates[worst]) ** (reruns + 1))
    return (
        f"It was hiding {counted(len(rates), 'flaky test')}: {worst} passes "
        f"{percent(rates[worst])} of the time, and with reruns would be green {shown} of the time."
    )


def _values(config: pytest.Config, name: str) -> list[str]:
    """From the command line, or else as the other plugin parsed them, or from the ini file."""
    found = config.stash.get(_GIVEN, {}).get(name) or config.getoption(_key(name), None)
    if found is None:
        with suppress(ValueError, TypeError):
            found = config.getini(_key(name)) or None
    if found is None or found is False:
        return []
    return found if isinstance(found, list) else [str(found)]


def _key(name: str) -> str:
    return name.removeprefix("--").replace("-", "_")
