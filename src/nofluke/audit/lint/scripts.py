"""The rules for a shell script, in a workflow's step, in tox.ini or in package.json."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from nofluke.audit.lint import findings
from nofluke.audit.lint.findings import Violation, bare_rerun_option, option_values, retries_in
from nofluke.audit.lint.shell import (
    NOFLUKE_GATE,
    PYTEST,
    VITEST,
    ShellCommand,
    ShellLoop,
    ShellWord,
    parse,
    retrier_in,
    runner_of,
)

_HARMLESS = ("true", ":", "/bin/true", "echo", "printf")


@dataclass(frozen=True)
class Script:
    """A script, with the `lines` of the file that holds it and the line of its key there."""

    text: str
    lines: Sequence[str]
    first_line: int

    @cached_property
    def commands(self) -> list[ShellCommand]:
        return parse(self.text)

    @cached_property
    def runners(self) -> list[tuple[ShellCommand, str]]:
        kinds = [(command, _runner(command)) for command in self.commands]
        return [(command, kind) for command, kind in kinds if kind]

    def after(self, command: ShellCommand) -> list[ShellCommand]:
        return self.commands[self.commands.index(command) + 1 :]

    def line_of(self, word: ShellWord) -> int:
        """The word's line in the file, found by searching, since YAML may fold or quote it."""
        sought = re.split(r"""["'\\\n]""", word.raw)[0]
        earlier = self.text.count(sought, 0, word.offset)
        lines = [*self.lines[self.first_line - 1 :]] or [""]
        lines[0] = re.sub(r"""^[\s-]*["']?[\w:.-]+?["']?\s*(?::\s|:$|=)""", "", lines[0])
        if sought and not lines[0].lstrip().startswith("*"):
            lines[0] = re.sub(r"^\s*[|>].*", "", lines[0])
            for number, line in enumerate(lines, self.first_line):
                earlier -= line.count(sought)
                if earlier < 0:
                    return number
        return self.first_line


def script_violations(
    script: Script, *, pytest_options: Sequence[str] = (), is_gated_later: bool = False
) -> Iterator[tuple[int, Violation]]:
    """Yield each violation in the script, with its line.

    `pytest_options` are those set outside the script. `is_gated_later` says that a later step gives
    the verdict, so that ignoring an exit code here hides nothing.
    """
    for command, kind in script.runners:
        for word, violation in _violations_of(script, command, kind, pytest_options):
            if not (violation.rule == findings.MASKED_FAILURE and is_gated_later):
                yield script.line_of(word), violation


def has_verdict(script: Script, after: ShellCommand | None = None) -> bool:
    """Whether the script runs `nofluke gate` or `merge`, and lets its failure stand."""
    commands = script.after(after) if after else script.commands
    return any(
        kind == NOFLUKE_GATE and command in commands and not _mask(script, command)
        for command, kind in script.runners
    )


def _runner(command: ShellCommand) -> str | None:
    if "for" in command.keywords:
        return None
    inner = _inner_script(command)
    nested = [runner_of(one.texts) for one in parse(inner.text)] if inner else []
    return runner_of(command.texts) or next(filter(None, nested), None)


def _inner_script(command: ShellCommand) -> ShellWord | None:
    """The script of `bash -c SCRIPT`, or the command in `out="$(COMMAND)"`."""
    words = command.words
    for shell, flag, inner in zip(words, words[1:], words[2:], strict=False):
        if shell.text in ("bash", "sh") and re.fullmatch(r"-[a-z]*c", flag.text):
            return inner
    if captured := re.fullmatch(r"\w+=\$\((.*)\)", words[0].text, re.DOTALL):
        return words[0]._replace(text=captured[1])
    return None


def _violations_of(
    script: Script, command: ShellCommand, kind: str, pytest_options: Sequence[str]
) -> Iterator[tuple[ShellWord, Violation]]:
    texts = command.texts
    if inner := _inner_script(command):
        for _, violation in script_violations(
            Script(inner.text, (), 1), pytest_options=pytest_options
        ):
            yield command.words[0], violation
    # A script or a task runner passes its options on to pytest, so check them for any runner.
    found = bare_rerun_option([*pytest_options, *texts])
    if kind != VITEST and found and found[0] >= len(pytest_options):
        yield command.words[found[0] - len(pytest_options)], found[1]
    if kind == VITEST or (kind != PYTEST and texts[0] in ("npm", "pnpm", "yarn", "bun")):
        yield from _vitest_options(command)
    if retrier := retrier_in(texts):
        yield command.words[0], findings.retried_eval(f"`{retrier}`")
    elif loop := next((loop for loop in command.loops if _retries(loop, command)), None):
        yield loop.keyword, findings.retried_eval(f"The `{loop.keyword.text}` loop", _turns(loop))
    elif again := _second_try(script, command):
        yield again, findings.retried_eval("The second try", 1)
    elif (mask := _mask(script, command)) and not has_verdict(script, after=command):
        yield mask[0], findings.masked_failure(f"`{mask[1]}` on the evals")


def _vitest_options(command: ShellCommand) -> Iterator[tuple[ShellWord, Violation]]:
    if option_values(command.texts, "--retry.condition"):
        return
    for option in ("--retry", "--retry.count"):
        for index, value in option_values(command.texts, option):
            if retries_in(value) != 0:
                violation = findings.vitest_retry(f"{option} {value}", retries_in(value))
                yield command.words[index], violation


def _retries(loop: ShellLoop, command: ShellCommand) -> bool:
    """Whether the loop repeats the command until it passes. A loop over suites does not."""
    keyword = loop.keyword.text
    if command in loop.head:
        return keyword != "for" and (keyword == "until") != ("!" in command.keywords)
    rest = loop.body[loop.body.index(command) + 1 :]
    fallback = rest[0] if rest and rest[0].follows("||") else None
    if fallback and fallback.texts[0] in ("break", "exit", "return"):
        return False
    if keyword != "for":
        is_bare = not (command.keywords[-1:] in (["if"], ["!"]) or any(map(_heeds_status, rest)))
        return not is_bare and not any("read" in one.texts for one in loop.head)
    stops = [one for one in rest if one.loops[-1] is loop and _ends_well(one)]
    if "!" in command.keywords:
        return any({"else", "fi"} & set(one.keywords) for one in stops)
    return bool(stops)


def _heeds_status(command: ShellCommand) -> bool:
    return command.follows("&&", "||") or _ends_well(command) or "$?" in " ".join(command.texts)


def _ends_well(command: ShellCommand) -> bool:
    texts = command.texts
    return texts[0] == "break" or texts in (["exit", "0"], ["exit"], ["return", "0"])


def _turns(loop: ShellLoop) -> int | None:
    """The number of retries in `for i in 1 2 3`, `{1..3}` or `$(seq 3)`."""
    head = " ".join(text for command in loop.head for text in command.texts)
    if span := re.search(r"(?:\{1\.\.|seq (?:1 )?)(\d{1,6})\}?$", head):
        return int(span[1]) - 1
    listed = re.fullmatch(r"\w+ in ([\d ]+)", head)
    return len(listed[1].split()) - 1 if listed else None


def _fallback(script: Script, command: ShellCommand) -> list[ShellCommand]:
    """The commands after the `||` that catches this command's failure."""
    rest = script.after(command)
    for index, one in enumerate(rest):
        if one.follows("||"):
            return rest[index:]
        if not one.follows("&&", "|"):
            break
    return []


def _second_try(script: Script, command: ShellCommand) -> ShellWord | None:
    """Find the retry in `evals || evals`, `evals || (sleep 5; evals)` or `if ! evals; ...`."""
    rest = _fallback(script, command)
    if command.keywords[-2:] == ["if", "!"]:
        rest = script.after(command)
    for index, one in enumerate(rest):
        if index and (one.follows(")") or {"fi", "else", "}"} & set(one.keywords)):
            break
        if index and one.follows("\n", ";") and not _opens_group(script, rest[0]):
            break
        if _runner(one) not in (None, NOFLUKE_GATE):
            return rest[0].joiner if rest[0].follows("||") else one.words[0]
        if one.texts[0] not in ("sleep", "echo"):
            break
    return None


def _opens_group(script: Script, command: ShellCommand) -> bool:
    before = script.text[: command.words[0].offset].rstrip()
    return before.endswith(("(", "{", "then"))


def _mask(script: Script, command: ShellCommand) -> tuple[ShellWord, str] | None:
    """The word that discards the command's exit code, and its name for the message."""
    rest = _fallback(script, command)
    if rest and rest[0].joiner:
        first = rest[0].texts
        continues = _opens_group(script, rest[0]) or any(one.follows("&&") for one in rest[1:2])
        tail = script.text[rest[0].joiner.offset :]
        is_handled = (continues and _fails_later(rest)) or re.match(r".*GITHUB_(ENV|OUTPUT)", tail)
        if first == ["exit", "0"] or (first[0] in _HARMLESS and not is_handled):
            return rest[0].joiner, "|| exit 0" if first[0] == "exit" else f"|| {first[0]}"
        return None
    earlier, later = script.commands[: script.commands.index(command)], script.after(command)
    switches = [one for one in earlier if one.texts[0] == "set"]
    is_unchecked = later and not command.keywords and not _fails_later(later)
    if switches and "+e" in switches[-1].texts and is_unchecked:
        return switches[-1].words[0], "set +e"
    return None


def _fails_later(commands: Sequence[ShellCommand]) -> bool:
    return any(
        (one.texts[0] in ("exit", "false") and one.texts[1:] != ["0"])
        or re.search(r"\$\?|PIPESTATUS", " ".join(one.texts))
        for one in commands
    )
