"""Decide what to audit: flags override the request, which overrides the `[triage]` settings.

The request is plain words. Rules read it in turn, and each removes the words that it understood.
"""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar

from msgspec import Struct
from pydantic import Field

from nofluke.audit.triage.injection import FlaggedText, find_order, normalised
from nofluke.formats.document import Document
from nofluke.formats.secrets import mask_text
from nofluke.formats.toml_files import read_toml
from nofluke.formats.validation import Schema, validate
from nofluke.formats.values import parse_number
from nofluke.model.errors import UsageError
from nofluke.model.words import listed

T = TypeVar("T")

QUESTION = "Which repository should be audited?"
_LONGEST_WINDOW = 3650

ALL_BRANCHES = "*"
REPOSITORY = r"[A-Za-z0-9][A-Za-z0-9_-]{0,38}/[A-Za-z0-9_.-]{0,99}[A-Za-z0-9_-]"
_LONGEST_REQUEST = 10_000

_REPOSITORY_URL = re.compile(
    rf"(?:https?://|git@|(?<!\S))(?:www\.)?github\.com[/:]({REPOSITORY})\S*"
)
_BARE_REPOSITORY = re.compile(rf"(?<![\w/.@~$-])({REPOSITORY})(?![\w*-]|/\w)")
_CI_WORD = (
    r"(ci|cd|build|tests?|unit|integration|e2e|lint|deploy|jobs?|workflows?|flaky|broken|red|green"
    r"|pass(ed|ing)?|fail(ed|ing)?)"
)
# Ordinary words with a slash, such as "CI/CD", that would pass for OWNER/REPO.
_NOT_A_REPOSITORY = re.compile(
    rf"{_CI_WORD}/{_CI_WORD}|and/or|n/a|w/o|owner/repo|[\d/.]+"
    r"|(tests?|src|evals|scripts|workflows)/\S+\.\w+",
    re.I,
)
_SENTENCE = re.compile(r"(?:[^.;!?\n]|[.;!?](?=\S))+")

# Numbers, lengths of time and percentages.
_NUMBER_WORDS = "one two three four five six seven eight nine ten eleven twelve"
_COUNTS = {word: number for number, word in enumerate(_NUMBER_WORDS.split(), 1)} | {
    "fourteen": 14,
    "fifteen": 15,
    "twenty": 20,
    "thirty": 30,
    "forty": 40,
    "fifty": 50,
    "sixty": 60,
    "ninety": 90,
}
_NUMBER = rf"(?<![\w.,-])(-?\d{{0,9}}[.,]?\d{{1,9}}|{'|'.join(_COUNTS)})"
_DAYS = {"hour": 1 / 24, "day": 1, "week": 7, "fortnight": 14, "month": 30, "quarter": 90}
_DAYS |= {"year": 365, "d": 1, "w": 7}
_UNIT = f"({'|'.join(_DAYS)})"
_PERCENT = rf"{_NUMBER}\s*(?:%|per\s?cent\b)"

# Names of branches and jobs.
_QUOTED = r"\"[^\"\n]+\"|'[^'\n]+'|`[^`\n]+`|\u201c[^\u201d\n]+\u201d"
_BRANCH = r"[\"'`]?(\w[\w./-]*(?<!\.))[\"'`]?"
_NOT_A_NAME = r"(?!(?:the|all|any|our|my|for|in|on|over|with|and|only|please|flaky|broken)(?!\S))"
_NAME = rf"(?:{_QUOTED}|{_NOT_A_NAME}[\w*?-]+)"
_NAMES = rf"{_NAME}(?:(?:,? and |,? or |, ){_NAME}){{0,20}}"
_GLOB = rf"(?:{_QUOTED}|[\w-]*\*[\w*-]*)"
_GLOBS = rf"{_GLOB}(?:(?:,? and |,? or |, ){_GLOB}){{0,20}}"
_JOBS = (
    rf"\s+(?:for )?(?:the )?(?:({_NAMES}) jobs?\b|jobs? (?:named|matching|called) "
    rf"({_GLOBS}|{_NAME})|(?:jobs? )?({_GLOBS}))"
)
_EXCLUDE = r"\b(?:exclud(?:e|ing)|except|skip(?:ping)?|ignor(?:e|ing)|without|but not|leave out)"
# Leftover words that look as if they were meant to narrow the audit. The user is told of them.
_UNREAD = re.compile(
    rf"(?:{_EXCLUDE}|\b(?:since|between|until))\s+(?:the )?[^\s,]+|\byesterday\b"
    r"|\b(?:twen|thir|for|fif|six|seven|eigh|nine)ty\b[^\s,]*|(?<!\S)[^\s,\d]*\d[^\s,]*",
    re.IGNORECASE,
)


class TriageSettings(Schema):
    """The `[triage]` table. An empty `branch` is the repository's default branch."""

    window_days: Annotated[int, Field(ge=1, le=_LONGEST_WINDOW)] = 30
    threshold: Annotated[float, Field(ge=0, le=1)] = 0.10
    branch: str = ""
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()


class AuditRequest(Struct, frozen=True):
    """What a request asks for, by the name of the scope's field.

    `ignored` is text that gave orders, and `unread` fit no rule.
    """

    choices: dict[str, Any]
    ignored: list[str]
    unread: list[str]


class AuditScope(Struct, frozen=True):
    """What to audit. `branch` is `*` for all, or None for the default until its name is known."""

    repository: str | None
    window_days: int = 30
    threshold: float = 0.10
    branch: str | None = None
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()

    @property
    def named_branch(self) -> str | None:
        return None if self.branch == ALL_BRANCHES else self.branch

    def covers(self, workflow: str, job: str) -> bool:
        names = (job, f"{workflow} / {job}", f"{workflow}/{job}")
        is_included = not self.include or _matches(names, self.include)
        return is_included and not _matches(names, self.exclude)


class ResolvedScope(Struct, frozen=True):
    """What `--scope-only` prints. `question` is set while there is no repository."""

    scope: AuditScope
    question: str | None = None
    flagged: list[FlaggedText] = []
    notes: list[str] = []


def resolve(
    request: AuditRequest, flags: Mapping[str, Any], settings: TriageSettings
) -> ResolvedScope:
    """`flags` are the command's options, which have the names of the settings."""
    flags = {**flags, "threshold": _share(flags.get("threshold"))}
    chosen: dict[str, Any] = {"repository": None, **dict(settings)}
    for override in (request.choices, flags):
        chosen |= {name: value for name, value in override.items() if value not in (None, ())}
    chosen["branch"] = chosen["branch"] or None
    scope = AuditScope(**chosen)
    if not 0 <= scope.threshold <= 1:
        raise UsageError(
            f"a threshold of {scope.threshold:g} is not between 0 and 1",
            fix="Give a share of attempts, such as 0.2 or 20%.",
        )
    if not 1 <= scope.window_days <= _LONGEST_WINDOW:
        raise UsageError(
            f"a window of {scope.window_days:,} days cannot be used",
            fix=f"Give from 1 to {_LONGEST_WINDOW:,} days.",
        )
    return ResolvedScope(
        scope,
        question=None if scope.repository else QUESTION,
        flagged=[FlaggedText("request", mask_text(text)) for text in request.ignored],
        notes=[
            f'Not understood in the request, and left out: "{mask_text(text)}".'
            for text in request.unread
        ],
    )


def read_settings(folder: Path) -> TriageSettings:
    for name, keys in (
        ("nofluke.toml", ("triage",)),
        ("pyproject.toml", ("tool", "nofluke", "triage")),
    ):
        if (folder / name).is_file() and (table := _table(read_toml(folder / name), keys)):
            return validate(table, TriageSettings)
    return TriageSettings()


def parse_request(text: str) -> AuditRequest:
    if len(text) > _LONGEST_REQUEST:
        raise UsageError(
            f"the request is over the limit of {_LONGEST_REQUEST:,} characters",
            fix="Name the repository, the window and the threshold, and no more.",
        )
    honest, ignored = _without_orders(normalised(text))
    words = _UnreadWords(honest)
    repositories = words.take(_REPOSITORY_URL, lambda match: match[1])
    choices: dict[str, Any] = {
        "exclude": _take_jobs(words, _EXCLUDE),
        "include": _take_jobs(words, r"\b(?:only|just|includ(?:e|ing))"),
        "branch": _only_one("branch", _take_branches(words, bool(repositories))),
    }
    repositories += _take_repositories(words)
    names = {name.lower().removesuffix(".git"): name.removesuffix(".git") for name in repositories}
    choices["repository"] = _only_one("repository", list(names.values()))
    choices["window_days"] = _only_one("window", _take_windows(words))
    choices["threshold"] = _only_one("threshold", _take_thresholds(words))
    return AuditRequest(choices, ignored, words.take(_UNREAD, lambda m: m[0].rstrip(".;?!")))


def _matches(names: Sequence[str], globs: Sequence[str]) -> bool:
    """Whether a name matches a glob. Only `*` and `?` are special, as job names have brackets."""
    for glob in globs:
        pattern = re.escape(glob).replace(r"\*", ".*").replace(r"\?", ".")
        if any(re.fullmatch(pattern, name, re.IGNORECASE | re.DOTALL) for name in names):
            return True
    return False


def _table(document: Document, keys: Sequence[str]) -> Document | None:
    for key in keys:
        if not isinstance(document.value, dict) or key not in document.value:
            return None
        document = document.part(key)
    return document


def _share(text: str | None) -> float | None:
    try:
        return None if text is None else round(parse_number(text), 10)
    except ValueError as error:
        raise UsageError(
            str(error), place="--threshold", fix="Give a share such as 0.2 or 20%."
        ) from None


class _UnreadWords:
    def __init__(self, text: str) -> None:
        self.left = " ".join(text.split())

    def take(self, pattern: str | re.Pattern[str], read: Callable[[re.Match[str]], T]) -> list[T]:
        rule = re.compile(pattern, re.IGNORECASE) if isinstance(pattern, str) else pattern
        found = [read(match) for match in rule.finditer(self.left)]
        self.left = rule.sub(" , ", self.left)
        return found


def _without_orders(text: str) -> tuple[str, list[str]]:
    """Split a request into the text to read, and the parts that try to give orders.

    Nothing marks where an order ends, so the rest of the request is dropped with it. Reading
    continues with the next sentence only if no repository has been named yet.
    """
    honest, ignored = "", list[str]()
    for sentence in _SENTENCE.finditer(text):
        start = find_order(sentence[0])
        if start is None:
            honest += f"{sentence[0]} , "
            continue
        if _names_repository(honest) or not _names_repository(sentence[0][:start]):
            start = 0
        honest += sentence[0][:start]
        if _names_repository(honest):
            return honest, [*ignored, text[sentence.start() + start :].strip()]
        ignored.append(sentence[0].strip())
    return honest, ignored


def _names_repository(text: str) -> bool:
    return bool(_REPOSITORY_URL.search(text) or _take_repositories(_UnreadWords(text)))


def _take_repositories(words: _UnreadWords) -> list[str]:
    names = words.take(_BARE_REPOSITORY, lambda match: match[1])
    return [name for name in names if not _NOT_A_REPOSITORY.fullmatch(name)]


def _take_jobs(words: _UnreadWords, verb: str) -> tuple[str, ...]:
    lists = words.take(verb + _JOBS, lambda match: match[1] or match[2] or match[3])
    names = [name for text in lists for name in re.findall(rf"{_QUOTED}|[\w*?-]+", text)]
    return tuple(_as_glob(name) for name in names if name not in ("and", "or"))


def _as_glob(name: str) -> str:
    """Make a glob of a name. A bare word, as in "the lint jobs", matches any name that has it."""
    if re.fullmatch(_QUOTED, name):
        return name[1:-1]
    return name if "*" in name else f"*{name}*"


def _take_branches(words: _UnreadWords, has_repository: bool) -> list[str]:
    found = words.take(r"\b(?:all|every|any) branch(?:es)?\b", lambda _: ALL_BRANCHES)
    found += words.take(r"\bdefault branch\b", lambda _: "")
    found += words.take(rf"\b(?:the|our) {_BRANCH} branch\b", lambda match: match[1])
    found += words.take(r"\bon (main|master|develop|trunk)(?: branch)?(?![\w/-])", lambda m: m[1])
    found += words.take(r"(?<![\w/-])(main|master|develop|trunk) branch\b", lambda match: match[1])
    before = rf"\bon {_BRANCH} branch\b"
    # In "flaky jobs on acme/widgets branch dev", what stands before "branch" is the repository.
    elsewhere = re.sub(before + r"(?: \S+/\S+)?", "", words.left)
    if has_repository or _names_repository(elsewhere) or not re.search(r"/\S+ branch", words.left):
        found += words.take(before, lambda match: match[1])
    return found + words.take(rf"\bbranch[ :=]+{_NOT_A_NAME}{_BRANCH}", lambda match: match[1])


def _take_windows(words: _UnreadWords) -> list[int]:
    counted = rf"{_NUMBER}[ -]?{_UNIT}s?\b"
    days = words.take(counted, lambda match: _number(match[1]) * _DAYS[match[2].lower()])
    days += words.take(rf"\b(?:last|past|this) {_UNIT}\b", lambda match: _DAYS[match[1].lower()])
    days += words.take(rf"\bwindow(?:[ _-]days)?[ :=]+(?:of )?{_NUMBER}", lambda m: _number(m[1]))
    return [math.ceil(round(length, 6)) for length in days]


def _take_thresholds(words: _UnreadWords) -> list[float]:
    passing = r"\b(?:pass(?:es|ing)?|succe\w+)(?: rates?)?(?: of| is)? (?:less than|under|below) "
    shares = words.take(passing + _PERCENT, lambda match: 1 - _number(match[1]) / 100)
    shares += words.take(_PERCENT, lambda match: _number(match[1]) / 100)
    shares += words.take(r"\b(?:1|one) (?:in|out of) ([1-9]\d{0,5})\b", lambda m: 1 / int(m[1]))
    shares += words.take(r"\bhalf (?:of )?the time\b", lambda _: 0.5)
    named = r"\b(?:threshold|rate)[ :=]+(?:(?:of|to|at|is|above|over) )?"
    shares += words.take(named + _NUMBER, lambda match: _number(match[1]))
    shares += words.take(rf"{_NUMBER} threshold\b", lambda match: _number(match[1]))
    return [round(share, 10) for share in shares]


def _number(text: str) -> float:
    return _COUNTS.get(text.lower()) or float(text.replace(",", "."))


def _only_one(what: str, found: list[T]) -> T | None:
    distinct = list(dict.fromkeys(found))
    if len(distinct) > 1:
        raise UsageError(
            f"the request names more than one {what}: {listed([str(one) for one in distinct])}",
            fix="Keep one, and run an audit for each.",
        )
    return distinct[0] if distinct else None
