"""Split a shell script into simple commands, and see which loop each one is in.

This reads the everyday shell of CI steps. It is no full parser, and it runs nothing.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

_TOKEN = re.compile(
    r"""(?P<skip>[ \t]+|\\\n|\#[^\n]*)
    |(?P<heredoc><<-?[ \t]*["']?(?P<delimiter>[A-Za-z_]\w*)["']?)
    |(?P<redirect>(?:\d?>>?|&>>?|<<<|<)(?!\()(?:&[\d-]|[ \t]*[^\s;&|()]+)?)
    |(?P<operator>\|\||&&|\|&?|;;?|&|\n|\$?\(|\)|`)
    |(?P<word>(?:\$\{\{.*?\}\}|\$\(\(.*?\)\)|"(?:[^"\\]|\\[\s\S])*"|'[^']*'|\\.
        |\$(?!\()|[^\s;&|()<>`$\\])+)
    |(?P<other>[\s\S])""",
    re.VERBOSE,
)
_QUOTED = re.compile(r"""\$\{\{.*?\}\}|"((?:[^"\\]|\\[\s\S])*)"|'([^']*)'""")
_LOOPS = ("for", "while", "until")
_KEYWORDS = (*_LOOPS, "do", "done", "if", "then", "elif", "else", "fi", "!", "{", "}")


class Word(NamedTuple):
    """`text` is without its quotes, and `raw` as it stands at `offset`."""

    text: str
    raw: str
    offset: int


@dataclass(eq=False)
class Loop:
    keyword: Word
    head: list["Command"] = field(default_factory=list)
    body: list["Command"] = field(default_factory=list)
    in_body: bool = False


@dataclass(eq=False)
class Command:
    """`joiner` is the operator before it, and `keywords` those such as `if` and `!`."""

    words: list[Word]
    joiner: Word | None
    keywords: list[str]
    loops: list[Loop]

    @property
    def texts(self) -> list[str]:
        return [word.text for word in self.words]

    def follows(self, *operators: str) -> bool:
        return self.joiner is not None and self.joiner.text in operators


def parse(script: str) -> list[Command]:
    commands: list[Command] = []
    loops: list[Loop] = []
    keywords: list[str] = []
    for joiner, words in _split(script):
        while words and words[0].raw in _KEYWORDS:
            keyword = words.pop(0)
            keywords.append(keyword.text)
            if keyword.text in _LOOPS:
                loops.append(Loop(keyword))
            elif keyword.text == "do" and loops:
                loops[-1].in_body = True
            elif keyword.text == "done" and loops:
                loops.pop()
        if not words:
            continue
        command = Command(words, joiner, keywords, list(loops))
        keywords = []
        commands.append(command)
        for loop in loops:
            (loop.body if loop.in_body else loop.head).append(command)
    return commands


def _split(script: str) -> Iterator[tuple[Word | None, list[Word]]]:
    """Each run of words, with the operator that joins it to the one before."""
    joiner, words = None, list[Word]()
    for kind, word in _tokens(script):
        if kind == "word":
            words.append(word)
            continue
        is_open = joiner is not None and joiner.text in ("||", "&&", "|")
        if words and [one.raw for one in words] != ["{"]:
            yield joiner, words
            joiner, words = word, []
        elif not is_open:
            joiner = word
    if words:
        yield joiner, words


def _tokens(script: str) -> Iterator[tuple[str, Word]]:
    position, delimiter = 0, None
    while match := _TOKEN.match(script, position):
        position = match.end()
        if match["heredoc"]:
            delimiter = match["delimiter"]
        elif match["word"]:
            yield "word", Word(_unquoted(match[0]), match[0], match.start())
        elif match["operator"]:
            yield "operator", Word(match[0], match[0], match.start())
        if match[0] == "\n" and delimiter:
            end = re.compile(rf"^\s*{delimiter}$", re.MULTILINE).search(script, position)
            position, delimiter = end.end() if end else position, None


def _unquoted(raw: str) -> str:
    def inside(match: re.Match[str]) -> str:
        return match[0] if match[0].startswith("$") else match[1] or match[2] or ""

    return _QUOTED.sub(inside, raw)


def split_words(text: str) -> list[str]:
    """A list of options, such as pytest's `addopts`, over any number of lines."""
    return [word.text for kind, word in _tokens(text) if kind == "word"]
