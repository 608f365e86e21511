"""Split a shell script into commands, and tell which of them run evals or tests.

This reads the everyday shell of CI steps. It is not a full parser, and it runs nothing.
"""

import re
from collections.abc import Iterator, Sequence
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

PYTEST, VITEST, NOFLUKE_GATE, OTHER_RUNNER = "pytest", "vitest", "nofluke gate", "other"

_ASSIGNMENT = re.compile(r"\w+=")
_LAUNCHERS = re.compile(
    r"sudo|env|time|timeout|nice|exec|command|xvfb-run|npx|bunx|uvx|python[\d.]*|py|node|tsx|bash"
    r"|sh|coverage|uv|poetry|pipenv|pdm|hatch|pixi|pipx|rye|conda|mamba|micromamba|docker|dotenv"
    r"|npm|pnpm|yarn|bun|deno|make|just|task|cross-env"
)
_LAUNCHER_WORD = re.compile(r"run|run-script|tool|dlx|x|[-$\d].*")
_RETRIERS = re.compile(r"(?:\w+[_-])?retry(?:[_-]\w+)?(?:\.sh)?")
_SETS_UP = re.compile(r"(?:un)?install|i|ci|add|sync|pip|build|pull|update|create|venv|lock|login")
_TAKES_A_VALUE = {"--with", "--extra", "--group", "--from", "--package", "--project", "--name"}
_TAKES_A_VALUE |= {"--directory", "--prefix", "--filter", "-C", "-n", "-w", "-v", "-r"}
_SCRIPT = r"(?:.*[_:.-])?(?:evals?|evaluate|evaluations?|tests?)(?:[_:.-].*)?"
_NOT_A_RUN = re.compile(
    r"install|set-?up|download|fetch|prepare|build|clean|upload|report|publish|summar|comment"
    r"|notify|plot|badge|\.(?:ya?ml|txt|json|toml)$"
)
_SUBCOMMANDS = {
    "nofluke": ("run", "exec"),
    "promptfoo": ("eval",),
    "inspect": ("eval", "eval-set"),
    "deepeval": ("test",),
    "braintrust": ("eval",),
    "harbor": ("run",),
    "playwright": ("test",),
    "go": ("test",),
    "cargo": ("test", "nextest"),
}
_RUNNERS = {"pytest": PYTEST, "py.test": PYTEST, "vitest": VITEST}
_RUNNERS |= dict.fromkeys(("jest", "tox", "nox", "unittest", "evalite", "lm_eval"), OTHER_RUNNER)


class ShellWord(NamedTuple):
    """A word of a script. `raw` is as written at `offset`, and `text` is without its quotes."""

    text: str
    raw: str
    offset: int


@dataclass(eq=False)
class ShellLoop:
    keyword: ShellWord
    head: list["ShellCommand"] = field(default_factory=list)
    body: list["ShellCommand"] = field(default_factory=list)
    in_body: bool = False


@dataclass(eq=False)
class ShellCommand:
    """One simple command, with the loops that it is in.

    `joiner` is the operator before it, and `keywords` are the words such as `if` and `!` before it.
    """

    words: list[ShellWord]
    joiner: ShellWord | None
    keywords: list[str]
    loops: list[ShellLoop]

    @property
    def texts(self) -> list[str]:
        return [word.text for word in self.words]

    def follows(self, *operators: str) -> bool:
        return self.joiner is not None and self.joiner.text in operators


def parse(script: str) -> list[ShellCommand]:
    commands: list[ShellCommand] = []
    loops: list[ShellLoop] = []
    keywords: list[str] = []
    for joiner, words in _split(script):
        while words and words[0].raw in _KEYWORDS:
            keyword = words.pop(0)
            keywords.append(keyword.text)
            if keyword.text in _LOOPS:
                loops.append(ShellLoop(keyword))
            elif keyword.text == "do" and loops:
                loops[-1].in_body = True
            elif keyword.text == "done" and loops:
                loops.pop()
        if not words:
            continue
        command = ShellCommand(words, joiner, keywords, list(loops))
        keywords = []
        commands.append(command)
        for loop in loops:
            (loop.body if loop.in_body else loop.head).append(command)
    return commands


def _split(script: str) -> Iterator[tuple[ShellWord | None, list[ShellWord]]]:
    """Yield the words of each command, with the operator that joins it to the one before."""
    joiner, words = None, list[ShellWord]()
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


def _tokens(script: str) -> Iterator[tuple[str, ShellWord]]:
    position, delimiter = 0, None
    while match := _TOKEN.match(script, position):
        position = match.end()
        if match["heredoc"]:
            delimiter = match["delimiter"]
        elif match["word"]:
            yield "word", ShellWord(_unquoted(match[0]), match[0], match.start())
        elif match["operator"]:
            yield "operator", ShellWord(match[0], match[0], match.start())
        if match[0] == "\n" and delimiter:
            end = re.compile(rf"^\s*{delimiter}$", re.MULTILINE).search(script, position)
            position, delimiter = end.end() if end else position, None


def _unquoted(raw: str) -> str:
    def inside(match: re.Match[str]) -> str:
        return match[0] if match[0].startswith("$") else match[1] or match[2] or ""

    return _QUOTED.sub(inside, raw)


def split_words(text: str) -> list[str]:
    """Split a list of options, such as pytest's `addopts`, which may span several lines."""
    return [word.text for kind, word in _tokens(text) if kind == "word"]


def runner_of(words: Sequence[str]) -> str | None:
    """The kind of runner that the command starts, or None for set-up and everything else."""
    if {"--version", "--help", "--collect-only"} & set(words):
        return None
    is_launched = names_a_tool = False
    for index, word in enumerate(words):
        name, rest = _program(word), words[index + 1 :]
        if _ASSIGNMENT.match(word) or (is_launched and words[index - 1] in _TAKES_A_VALUE):
            continue
        if name == "nofluke" and rest[:1] == ["exec"] and "--" in rest:
            inner = runner_of(rest[rest.index("--") + 1 :])
            return inner or (None if "--setup" in rest else OTHER_RUNNER)
        if name == "nofluke" and rest[:1] in (["gate"], ["merge"]):
            return NOFLUKE_GATE
        if name in _SUBCOMMANDS:
            runs = rest and rest[0] in _SUBCOMMANDS[name] and "--setup" not in rest
            return OTHER_RUNNER if runs else None
        if name in _RUNNERS:
            return _RUNNERS[name]
        if not names_a_tool and _is_eval_script(word, is_launched):
            return OTHER_RUNNER
        if _LAUNCHERS.fullmatch(name) or _RETRIERS.fullmatch(name):
            is_launched = True
        elif not is_launched or _SETS_UP.fullmatch(name) or _is_other_script(word):
            return None
        elif not _LAUNCHER_WORD.fullmatch(word) and words[0] not in ("make", "just", "task"):
            names_a_tool = True  # in `uv run ruff check tests`, the tests are an argument
    return None


def retrier_in(words: Sequence[str]) -> str | None:
    """The name of the wrapper, if any, that runs the rest of the command again when it fails."""
    program = next((_program(word) for word in words if not _ASSIGNMENT.match(word)), "")
    if _RETRIERS.fullmatch(program):
        return program
    own = words[: words.index("--")] if "--" in words else words
    is_setup = "nofluke" in map(_program, own) and "exec" in own and "--setup" in own
    return "nofluke exec --setup" if is_setup else None


def _program(word: str) -> str:
    return word.rpartition("/")[2].partition("@")[0].removesuffix(".exe")


def _is_eval_script(word: str, is_launched: bool) -> bool:
    """Whether the word names an eval script or task, as in `./run-evals.sh` or `make eval`."""
    if word.startswith("-") or " " in word or _NOT_A_RUN.search(word.rpartition("/")[2]):
        return False
    if not is_launched and word in ("test", "eval"):  # the shell's own commands
        return False
    parts = word.split("/")
    in_evals_folder = _is_other_script(word) and bool({"eval", "evals"} & set(parts))
    return in_evals_folder or bool(re.fullmatch(_SCRIPT, parts[-1], re.IGNORECASE))


def _is_other_script(word: str) -> bool:
    return word.endswith((".py", ".sh", ".js", ".mjs", ".ts"))
