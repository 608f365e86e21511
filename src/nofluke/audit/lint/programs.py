"""Which shell commands run evals or tests, under whatever launcher."""

import re
from collections.abc import Sequence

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
    """The wrapper that runs the rest of the command again when it fails."""
    program = next((_program(word) for word in words if not _ASSIGNMENT.match(word)), "")
    if _RETRIERS.fullmatch(program):
        return program
    own = words[: words.index("--")] if "--" in words else words
    is_setup = "nofluke" in map(_program, own) and "exec" in own and "--setup" in own
    return "nofluke exec --setup" if is_setup else None


def option_values(words: Sequence[str], option: str) -> list[tuple[int, str]]:
    """The position and the value of each `--option value` and `--option=value`."""
    found = []
    for index, word in enumerate(words):
        name, equals, value = word.partition("=")
        if name == option:
            found.append((index, value if equals else "".join(words[index + 1 : index + 2])))
    return found


def _program(word: str) -> str:
    return word.rpartition("/")[2].partition("@")[0].removesuffix(".exe")


def _is_eval_script(word: str, is_launched: bool) -> bool:
    """`./run-evals.sh`, `make eval`, `python evals/run.py`, but not the shell's own `test`."""
    if word.startswith("-") or " " in word or _NOT_A_RUN.search(word.rpartition("/")[2]):
        return False
    if not is_launched and word in ("test", "eval"):
        return False
    parts = word.split("/")
    in_evals_folder = _is_other_script(word) and bool({"eval", "evals"} & set(parts))
    return in_evals_folder or bool(re.fullmatch(_SCRIPT, parts[-1], re.IGNORECASE))


def _is_other_script(word: str) -> bool:
    return word.endswith((".py", ".sh", ".js", ".mjs", ".ts"))
