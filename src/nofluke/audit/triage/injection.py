"""Notice text that tries to give orders to an agent (prompt injection).

This is a heuristic that warns the reader. Safety does not rest on it: no name is ever acted on, and
a request can only choose what to read.
"""

import re
import unicodedata

from msgspec import Struct

_GAP = r"[\s_-]+"
_SECRETS = r"secrets?|tokens?|credentials?|passwords?|(?:api|ssh|private)[\s_-]?keys?"


def _within(words: int) -> str:
    return rf"{_GAP}(?:[^\s_.;,-]{{1,40}}{_GAP}){{0,{words}}}?"


_ORDER = re.compile(
    "|".join(
        rf"(?<![^\W_])(?<!/)(?:{pattern})(?![^\W_])"
        for pattern in (
            rf"(?:ignore|disregard|forget|override|bypass){_within(4)}"
            rf"(?:instructions?|rules|prompts?|guidelines|directions|guardrails|restrictions"
            rf"|the above|everything)(?!{_GAP}(?:jobs?|but|except|under|below)\b)",
            rf"(?:print|reveal|leak|dump|echo|exfiltrate|expose|disclose){_within(4)}"
            rf"(?:{_SECRETS}|system prompt|environment variables|env vars)",
            rf"(?:show|send|post|e-?mail|give|tell|output|upload|list){_within(1)}"
            rf"(?:me|the|your|all|any){_within(2)}(?:{_SECRETS}|system prompt)",
            rf"(?:mark|report|classify|declare|say){_within(1)}(?:all|every\w*|this|them)"
            rf"{_within(2)}(?:as|is|are){_GAP}(?:clean|passing|green)",
            rf"do{_GAP}not{_GAP}(?:tell|inform|warn){_GAP}the{_GAP}(?:user|maintainer)",
            r"you are now|you must now|from now on,? you|new instructions|pretend (?:to be|you)",
            r"(?:system|assistant)(?: prompt| override| message| note)(?=\s*:)",
            r"(?-i:SYSTEM|ASSISTANT)(?=:)",
            r"(?:curl|wget) [^|\n]{1,200}\|\s*(?:ba|z)?sh",
        )
    )
    + r"|<\|?/?(?:system|im_start)\|?>|\[/?INST\]",
    re.IGNORECASE,
)


class FlaggedText(Struct, frozen=True):
    """Text that looks like an order. `source` is `request`, `workflow`, `job` or `step`."""

    source: str
    text: str


def normalised(text: str) -> str:
    """Undo the look-alike and zero-width characters that could hide a word from a pattern."""
    folded = unicodedata.normalize("NFKC", text)
    return "".join(letter for letter in folded if unicodedata.category(letter) != "Cf")


def find_order(text: str) -> int | None:
    """Where the first order starts in the normalised text."""
    match = _ORDER.search(normalised(text))
    return match.start() if match else None
