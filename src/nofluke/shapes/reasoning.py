"""Take a model's inline reasoning out of its answer, and leave a mere mention of the tags alone."""

import re
from itertools import islice
from typing import NamedTuple

_NAME = r"(?:seed:)?think|thinking|thought|reasoning"
TAG = re.compile(
    rf"</?(?:{_NAME})\s*>|\[/?(?-i:THINK)\]|\u25c1/?think\u25b7",
    re.IGNORECASE,
)
_BLANK = re.compile(r"[\s\ufeff]*")
_MOST_MENTIONS = 50
_STARTS_A_SENTENCE = re.compile(r"(?:\n[ \t]*|[.!?] *|\w)\Z")
_IN_A_SENTENCE = re.compile(r"(?:[\w,:] |[\"'`(])\Z")
_JSON = re.compile(r'\s*(?:\[\s*)?[{\[]\s*"')
# The raw format of OpenAI's open models, which some servers pass on.
_CHANNELS = re.compile(
    r"\s*(?:<\|start\|>assistant)?<\|channel\|>analysis<\|message\|>(?P<thought>.*?)"
    r"(?:(?:<\|end\|>)?(?:<\|start\|>assistant)?<\|channel\|>final<\|message\|>(?P<answer>.*?))?"
    r"(?:<\|(?:return|end)\|>\s*)?",
    re.DOTALL,
)


class Split(NamedTuple):
    answer: str
    reasoning: str
    is_unfinished: bool = False


def split_reasoning(text: str) -> Split | None:
    """Split text into answer and reasoning. Returns None if it holds no reasoning."""
    if "<" not in text and "THINK]" not in text and "\u25c1" not in text:
        return None
    if channels := _CHANNELS.fullmatch(text):
        answer = channels["answer"]
        return Split((answer or "").strip(), channels["thought"].strip(), answer is None)
    said: list[str] = []
    thoughts: list[str] = []
    start, is_unfinished = 0, False
    while tag := _next_tag(text, start, is_first=not thoughts):
        if _closes(tag):  # The chat template put the opening tag in the prompt.
            thoughts.append(text[start : tag.start()])
            start = tag.end()
            continue
        said.append(text[start : tag.start()])
        ends = (end for end in TAG.finditer(text, tag.end()) if _is_the_end_of(tag, end))
        end = next(ends, None)
        thoughts.append(text[tag.end() : end.start() if end else None])
        start, is_unfinished = end.end() if end else len(text), end is None
    if not thoughts:
        return None
    reasoning = "\n\n".join(filter(None, map(str.strip, thoughts)))
    return Split("".join([*said, text[start:]]).strip(), reasoning, is_unfinished)


def _closes(tag: re.Match[str]) -> bool:
    return "/" in tag[0]


def _is_the_end_of(opening: re.Match[str], tag: re.Match[str]) -> bool:
    return _closes(tag) and _name(tag) == _name(opening)


def _opens_a_block(tag: re.Match[str]) -> bool:
    """Whether a tag ends its line and is closed later, which a mere mention seldom does."""
    ends = (end for end in TAG.finditer(tag.string, tag.end()) if _is_the_end_of(tag, end))
    return tag.string.startswith(("\n", "\r"), tag.end()) and any(ends)


def _name(tag: re.Match[str]) -> str:
    return re.sub(r"\W", "", tag[0].lower())


def _ends_in_code(text: str) -> bool:
    last_line = text.rpartition("\n")[2].replace("```", "")
    return any(count % 2 for count in (text.count("```"), text.count("~~~"), last_line.count("`")))


def _next_tag(text: str, start: int, *, is_first: bool) -> re.Match[str] | None:
    """The next tag that marks reasoning, passing over tags in code, JSON or a sentence."""
    has_seen_opening = False
    for tag in islice(TAG.finditer(text, start), _MOST_MENTIONS):
        if not _closes(tag) and _BLANK.fullmatch(text, start, tag.start()):
            return tag
        before = text[max(start, tag.start() - 20) : tag.start()]
        is_mention = _IN_A_SENTENCE.search(before) and not text.startswith(("\n", "\r"), tag.end())
        # "reasoning" is also an ordinary element of the XML that people ask for.
        is_markup = (
            _ends_in_code(text[start : tag.start()])
            or _name(tag) == "reasoning"
            or _JSON.match(text, start)
        )
        if not _closes(tag):
            if not is_markup and (_STARTS_A_SENTENCE.search(before) or _opens_a_block(tag)):
                return tag
            has_seen_opening = True
        elif is_first and not (has_seen_opening or is_markup or is_mention):
            return tag
    return None
