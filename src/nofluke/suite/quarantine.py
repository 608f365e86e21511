"""Read and check quarantine entries as users write them.

An entry stands in its case's row. For a case that has no row of ours, such as a pytest test, it is
a table in `quarantine.toml`, named by the case's id.
"""

import re
from datetime import date, timedelta
from pathlib import Path
from typing import Annotated, Any, NamedTuple, get_args

from pydantic import BeforeValidator, ValidationError, model_validator

from nofluke.formats import clock
from nofluke.formats.document import Document
from nofluke.formats.fields import Day, Name
from nofluke.formats.text import place
from nofluke.formats.toml_files import read_toml
from nofluke.formats.validation import Schema, problems_in
from nofluke.formats.values import is_blank
from nofluke.model.case import Quarantine, QuarantineKind
from nofluke.model.errors import Problem, UsageError, raise_problems
from nofluke.model.policy import QuarantinePolicy
from nofluke.model.words import counted

_KINDS: dict[str, QuarantineKind] = {
    **{kind: kind for kind in get_args(QuarantineKind)},
    "changed_policy": "policy_change",
    "policy_changed": "policy_change",
}
# Kinds that people try and that are not allowed, each with what to do instead.
_REPAIRS = {
    "bug|regress|product|defect|known_(fail|issue)|wrong_answer": (
        "Fix the product. If the lower rate is intended, record it with "
        "`nofluke accept --case ID --reason WHY`."
    ),
    "impure|runner|live|network|clock|external": (
        "Make the runner pure: set deterministic = true, which freezes the clock and closes the "
        "network, and replay its tools from recordings."
    ),
    "flak|intermittent|unstable|random|varia|determin": (
        "A case that varies needs a rate: raise `repeats`, and record the rate with "
        "`nofluke accept`."
    ),
    "time_?out|rate_limit|outage|infra|transport": (
        "Transport faults are retried: see [retry], `timeout` and `concurrency`."
    ),
}
_NOBODY = re.compile(r"todo|tbd|tba|no ?(body|one)|some ?(body|one)|unknown|unassigned|me|\W*")
# Words that say that a case fails, and nothing about why.
_FILLER = re.compile(
    r"flak\w*|fail\w*|intermittent\w*|random\w*|unstable|unreliable|non|(non)?deterministic"
    r"|sometimes|often|occasionally|always|keeps?|still|again|very|too|bit|just|seems|really"
    r"|broken|red|noisy|bad|wrong|work(s|ing)?|pass(es|ing)?|do(es)?n?|not|no|t|s|n"
    r"|todo|tbd|fixme|wip|temp\w*|skip\w*|ignore\w*|disable\w*|quarantine\w*|unblock\w*"
    r"|fix|later|now|will|needs?|investigat\w*|unknown|none|reason|known|issue|because"
    r"|tests?|cases?|evals?|rows?|ci|build|main|this|it|is|was|a|the|in|on|for|to|and|of"
)

QUARANTINE_FILE = "quarantine.toml"


def today() -> date:
    return clock.now().date()


def _as_kind(value: Any) -> str:
    written = "_".join(re.findall(r"[^\W_]+", str(value or "").lower()))
    if written in _KINDS:
        return _KINDS[written]
    for pattern, repair in _REPAIRS.items():
        if re.search(pattern, written):
            raise ValueError(f'quarantine is not for "{value}"\n{repair}')
    cause = f'"{value}" is not a kind of quarantine' if written else "no kind is given"
    raise ValueError(f"{cause}\nUse wrong_label, broken_fixture or policy_change.")


def _as_owner(value: Any) -> Any:
    if is_blank(value) or _NOBODY.fullmatch(str(value).strip().lower()):
        cause = f'"{value}" names no owner' if str(value or "").strip() else "no owner is given"
        raise ValueError(f"{cause}\nName the team or person who will repair the case.")
    return value


def _as_reason(value: Any) -> Any:
    text = str(value or "").strip()
    words = re.findall(r"[^\W_]+", text.lower())
    # Chinese, Japanese and Thai put no space between words.
    is_phrase = len(words) > 1 or not text.isascii()
    if not is_phrase or all(map(_FILLER.fullmatch, words)):
        cause = f'"{text}" is not a reason' if text else "no reason is given"
        raise ValueError(
            f"{cause}\nSay what is wrong with the case and where its repair is, such as "
            '"the label predates the 10-day policy; fix in review".'
        )
    return value


class QuarantineEntry(Schema):
    owner: Annotated[Name, BeforeValidator(_as_owner)]
    kind: Annotated[QuarantineKind, BeforeValidator(_as_kind)]
    reason: Annotated[Name, BeforeValidator(_as_reason)]
    since: Day
    until: Day | None = None

    @model_validator(mode="before")
    @classmethod
    def _has_fields(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            raise ValueError(
                "needs an owner, a kind, a reason and the date `since`\n"
                "Remove it, and let `nofluke quarantine add` write it."
            )
        return value

    def resolved(self, policy: QuarantinePolicy, subject: str, where: str) -> Quarantine:
        """The entry with its end date. An error starts with `subject`, and points to `where`."""
        # East of Greenwich, today's date can be one ahead of UTC's.
        if self.since > today() + timedelta(1):
            cause = f"{subject}: since is {self.since}, which is in the future"
            raise UsageError(cause, place=where, fix="Give the day on which it began.")
        limit = last_day(self.since, policy)
        until = self.until or min(self.since + timedelta(policy.days), limit)
        if until < self.since:
            cause = f"{subject}: until ({until}) is before since ({self.since})"
            raise UsageError(cause, place=where, fix="Correct the dates.")
        # An entry that has ended excuses nothing, so it need not stop a run.
        if until > limit and until >= today():
            cause, fix = too_long(self.since, until, policy)
            raise UsageError(f"{subject}: {cause}", place=where, fix=fix)
        return Quarantine(self.owner, self.kind, self.reason, self.since, until)


def last_day(since: date, policy: QuarantinePolicy) -> date:
    return since + timedelta(policy.max_days)


def too_long(since: date, until: date, policy: QuarantinePolicy) -> tuple[str, str]:
    """The cause and the fix for an entry that outlasts `max_days`."""
    limit, days = last_day(since, policy), counted((until - since).days, "day")
    shorten = f"End it by {limit}, or repair" if limit >= today() else "Repair"
    return (
        f"it would last {days} from {since}, and max_days is {policy.max_days}, renewals included",
        f"{shorten} the case and release it.",
    )


class FileEntry(NamedTuple):
    entry: Quarantine
    line: int


def read_quarantine_file(folder: Path, policy: QuarantinePolicy) -> dict[str, FileEntry]:
    """The entries by case, or none if there is no file. All problems are raised at once."""
    path = folder / QUARANTINE_FILE
    if not path.exists():
        return {}
    document = read_toml(path)
    entries: dict[str, FileEntry] = {}
    problems: list[Problem] = []
    for name in document.value:
        part, subject = document.part(name), f'quarantine of "{name}"'
        try:
            entries[name] = _file_entry(part, subject, policy)
        except ValidationError as error:
            found = problems_in(error, part, QuarantineEntry)
            problems += [each._replace(cause=f"{subject}: {each.cause}") for each in found]
        except UsageError as error:
            problems += error.problems
    raise_problems(problems)
    return entries


def _file_entry(part: Document, subject: str, policy: QuarantinePolicy) -> FileEntry:
    fields, line = part.value, part.line_of(())
    where = place(part.path, line)
    if not isinstance(fields, dict) or any(isinstance(v, dict) for v in fields.values()):
        cause = f"{subject}: this is not a table of owner, kind, reason and since"
        fix = 'Head each entry with its case\'s id in quotes, such as ["tests/test_a.py::test_b"].'
        raise UsageError(cause, place=where, fix=fix)
    given = QuarantineEntry.model_validate(fields, strict=True)
    return FileEntry(given.resolved(policy, subject, where), line)
