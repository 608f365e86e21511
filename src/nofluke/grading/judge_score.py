"""Find a judge's own, final score in its reply.

Sloppy JSON is accepted. A score that the judge only quoted, drafted or left unfinished is not. If
it is unclear which score is the judge's own, there is none.
"""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from nofluke.grading.text import folded, unfenced

_LONGEST_REPLY = 20_000
_NUMBER = r"\d+(?:\.\d*)?|\.\d+"
_BARE = re.compile(rf"[*`\"']*({_NUMBER})[*`\"']*\.?")
_OPENING = re.compile(r"""\{\s*\\*["']?\w[\w ]*\\*["']?\s*:""")
_FIELD = re.compile(
    r"""(?:[{,\n]|(?<=["'])\s(?=["']))\s*["']?score["']?\s*[:=]\s*
        ["']?(?P<value>[^\s"',}]*(?:,\d+)?)["']?
        (?=\s*,?\s*(?:\}|//|\#|["']?\w+["']?\s*:))""",
    re.IGNORECASE | re.VERBOSE,
)
_REASON = re.compile(
    r"""["']?reason\w*["']?\s*:\s*["'](.*?)["']?\s*,?\s*(?:["']?score["']?\s*:[^{}]*)?\}\Z""",
    re.IGNORECASE | re.DOTALL,
)
_LABELLED = re.compile(
    rf"""(?:^|(?<=[.!]\s))[ \t*#>-]*(?:(?:my|final|overall)[ ]){{0,2}}["']?score["'*]*[ ]?[:=][ *]*
        (?P<value>{_NUMBER})\**\.?[ \t]*$""",
    re.IGNORECASE | re.VERBOSE | re.MULTILINE,
)
_NOT_ITS_VERDICT = re.compile(
    r"\b(?:draft|guess|tentative|initial|preliminary|maybe|for example|first (?:pass|try|attempt))"
    r"\w*[^.\n]{0,30}"
    r"(?::\s*(?:`{3}\w*\s*)?)?\Z"
    r"|(?:\A|[.\n]\s*)(?:if [^.\n]{0,60} (?:were|had)\b[^.\n]{0,60}|(?:the )?format\w*[ :]*)\s*\Z"
    r"|\b(?:says|said|contain(?:s|ed)|claims|return(?:s|ed)|reads|includes|shows|e\.g\."
    r"|output (?:is|was)|under review is)[^.\n]{0,30}\Z",
    re.IGNORECASE,
)
_IS_FINAL = re.compile(r"\bfinal\b[^.{}]{0,30}\Z", re.IGNORECASE)
_SECOND_THOUGHTS = re.compile(
    r"(?:^|[.\n]\s*)\W*(?:(?:but |no,? )?(?:wait|actually|hmm)|on (?:reflection|second)|correction"
    r"|let me(?! know)|scratch that)\b|\b(?:reconsider|revis(?:e|ed|ing) (?:my|the|score))"
    r"|\bscore\W*\Z|\{\W*\Z",
    re.IGNORECASE,
)
_SCORE_IN_PROSE = re.compile(
    r"(?i)\b(?:score|rating|final (?:answer|verdict|grade)|deserves(?: an?)?|give it(?: an?)?)\b"
    rf"\W{{0,5}}?(?:(?:of|is|to|should be) )?({_NUMBER})"
)
_SCALE = ("max", "max_score", "out_of", "scale")


class Opinion(NamedTuple):
    score: float
    reason: str = ""


class _Candidate(NamedTuple):
    """A stretch of the reply that may be the verdict. `values` are its scores, as written."""

    start: int
    end: int
    values: list[Any]
    reason: str = ""


def opinion_in(reply: str, material: Sequence[str]) -> Opinion | None:
    """The score and reason in a reply. `material` is what the judge was shown, and may quote."""
    text = unfenced(reply[-_LONGEST_REPLY:])
    if bare := _BARE.fullmatch(text):
        return _opinion([bare[1]], "")
    shown = [_squeezed(part) for part in material]
    text = text if _is_json(text) else folded(text)
    found = [each for each in _candidates(text, shown) if not _is_quoted(each, text, shown)]
    if not found:
        return None
    last = found[-1]
    before, after = text[: last.start], text[last.end :]
    is_final = _IS_FINAL.search(before[-80:])
    if not is_final and _NOT_ITS_VERDICT.search(before[-120:]):
        return None
    if _SECOND_THOUGHTS.search(after) or _is_in_mid_sentence(before, after):
        return None
    values = last.values if is_final else [value for each in found for value in each.values]
    values = [*values, *_SCORE_IN_PROSE.findall(after)]
    return _opinion(values, last.reason or " ".join(f"{before} {after}".replace("`", "").split()))


def _opinion(values: list[Any], reason: str) -> Opinion | None:
    scores = {_score(value) for value in values}
    score = scores.pop() if len(scores) == 1 else None
    return None if score is None else Opinion(score, reason)


def _score(value: Any) -> float | None:
    if isinstance(value, str) and re.fullmatch(_NUMBER, value.strip()):
        value = float(value)
    return float(value) if type(value) in (int, float) and 0 <= value <= 1 else None


def _is_in_mid_sentence(before: str, after: str) -> bool:
    if re.match(r"[ `]+(?:is|was) (?!my\b)|[ `]+(?:would|if)\b", after):
        return True
    goes_on = re.match(r"[ ,`]*[a-z]", after)
    return bool(goes_on and re.search(r"\w[ `]+\Z", before[-20:]))


def _is_quoted(candidate: _Candidate, text: str, shown: list[str]) -> bool:
    line = text[: candidate.start].rpartition("\n")[2]
    if line.strip() == ">" and text[candidate.end :].strip():
        return True
    written = _squeezed(text[candidate.start : candidate.end])
    return any(written in part for part in shown)


def _squeezed(text: str) -> str:
    return re.sub(r"""\\n|[\s\\"'*]""", "", folded(text)).lower()


def _candidates(text: str, shown: list[str]) -> Iterator[_Candidate]:
    position = 0
    while opening := _OPENING.search(text, position):
        yield from _labelled(text, position, opening.start())
        candidate = _object_at(text, opening.start(), shown)
        if candidate.values:
            yield candidate
        position = candidate.end
    yield from _labelled(text, position, len(text))


def _labelled(text: str, start: int, end: int) -> Iterator[_Candidate]:
    for found in _LABELLED.finditer(text, start, end):
        yield _Candidate(found.start(), found.end(), [found["value"]])


class _JsonPairs(list[tuple[str, Any]]):
    """A JSON object as a list of pairs, which keeps a repeated key."""


_DECODER = json.JSONDecoder(object_pairs_hook=_JsonPairs, strict=False)


def _is_json(text: str) -> bool:
    try:
        _DECODER.decode(text)
    except (ValueError, RecursionError):
        return False
    return True


def _object_at(text: str, start: int, shown: list[str]) -> _Candidate:
    try:
        pairs, end = _DECODER.raw_decode(text, start)
    except (ValueError, RecursionError):
        return _sloppy_object_at(text, start)
    # Look inside one wrapper, such as {"evaluation": {...}}, unless it quotes the graded material.
    if len(pairs) == 1 and isinstance(pairs[0][1], _JsonPairs):
        inside = text[text.index("{", start + 1) : text.rindex("}", 0, end - 1) + 1]
        pairs = [] if any(_squeezed(inside) in part for part in shown) else pairs[0][1]
    values = [value for key, value in pairs if key.strip().lower() == "score"]
    if any(key.lower() in _SCALE and value in (5, 10, 100) for key, value in pairs):
        values = [None]
    reasons = (str(value) for key, value in pairs if key.lower().startswith(("reason", "expl")))
    return _Candidate(start, end, values, next(reasons, ""))


def _sloppy_object_at(text: str, start: int) -> _Candidate:
    """Read an object that is not valid JSON, ignoring inner ones. An unclosed one has no score."""
    depth, outer = 0, list[str]()
    for end, character in enumerate(text[start:], start + 1):
        depth += character == "{"
        outer += character if depth == 1 else ""
        depth -= character == "}"
        if depth == 0:
            reason = _REASON.search(text, start, end)
            values = [found["value"] for found in _FIELD.finditer("".join(outer))]
            return _Candidate(start, end, values, reason[1] if reason else "")
    if text.endswith("}") and not _OPENING.search(text, start + 1):  # Its reason has a lone brace.
        values = [found["value"] for found in _FIELD.finditer(text, start)]
        return _Candidate(start, len(text), values)
    return _Candidate(start, len(text), [None])
