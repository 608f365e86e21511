"""Write the files to start from: a suite, or nofluke's Vitest reporter."""

import os
import shlex
from collections.abc import Mapping
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from shutil import which
from typing import NamedTuple

from nofluke.commands.init.convert import Conversion
from nofluke.formats.references import module_file, split_command
from nofluke.formats.text import read_text, shown
from nofluke.formats.writes import write_atomically
from nofluke.hosts.workflows import template_text
from nofluke.model.errors import Problem, UsageError, raise_problems
from nofluke.providers.table import PROVIDERS, base_url_of
from nofluke.store.git import in_project, project_root
from nofluke.suite.config import CONFIG_FILE
from nofluke.suite.loader import load_suite

_CASES, _AGENT, _PROMPT = "cases.jsonl", "agent.py", "prompt.md"
_UNCHECKED = "cases-without-checks.jsonl"
_MAX_TOKENS = 1024
# promptfoo, DeepEval and pydantic-evals also judge with OpenAI unless they are told otherwise.
_JUDGE = "openai:gpt-4.1-mini"

_REPORTER = ("nofluke-reporter.mjs", "nofluke-attempts.mjs")
_EXAMPLE = "nofluke-example.test.mjs"
_VITEST_STEPS = """\
With Vitest 4.1 or later installed, run:

  nofluke exec --report nofluke-report.json --select='{file} -t {pattern}' -- \\
    npx vitest run --reporter=default --reporter=./nofluke-reporter.mjs

Commit the reporter's two files, and add nofluke-report.json to .gitignore.
Copy `retry` from nofluke-example.test.mjs to your own evals, and then delete the example."""


class ExistingParts(NamedTuple):
    """The code and cases that the user already has. Paths start from the working folder."""

    function: str | None = None
    command: str | None = None
    model: str | None = None
    base_url: str | None = None
    system: Path | None = None
    cases: Path | None = None
    pytest: Path | None = None
    conversion: Conversion = Conversion()

    @property
    def has_target(self) -> bool:
        return bool(self.function or self.command or self.model)


NOTHING = ExistingParts()


def write_starter(folder: Path, existing: ExistingParts = NOTHING) -> tuple[list[Path], str]:
    """Write a suite around what exists, or a starter. Returns the files, and what to do next.

    Nothing is written if a file would be overwritten, or if the suite would not load.
    """
    folder = existing.pytest or folder
    texts = _texts(folder, existing)
    raise_problems(
        [
            Problem("already exists", shown(path), _fix_for_existing(path, existing))
            for path in (folder / name for name in texts)
            if path.exists()
        ]
    )
    made = [path for path in (folder, *folder.parents) if not path.exists()]
    for name, text in texts.items():
        write_atomically(folder / name, text.encode(errors="surrogateescape"))
    try:
        if existing != NOTHING and not existing.pytest and not existing.conversion.lacks_checks:
            load_suite(folder / CONFIG_FILE)
    except UsageError as error:
        for name in texts:
            (folder / name).unlink()
        for path in made:
            path.rmdir()
        placed = [p._replace(place=p.place and os.path.normpath(p.place)) for p in error.problems]
        error.problems = [*placed, Problem("nothing was written")]
        raise
    return [folder / name for name in texts], _next_steps(folder, existing)


def write_vitest_reporter(folder: Path) -> tuple[list[Path], str]:
    """Write the reporter, unless a different one is there. Returns the files and next steps."""
    templates = files("nofluke") / "templates" / "vitest"
    texts = {folder / n: (templates / n).read_text("utf-8") for n in (*_REPORTER, _EXAMPLE)}
    raise_problems(
        [
            Problem("already exists, and differs", shown(path), "Delete it to get a new one.")
            for path, text in texts.items()
            if path.name in _REPORTER and path.exists() and read_text(path) != text
        ]
    )
    written = [path for path in texts if not path.exists()]
    for path in written:
        write_atomically(path, texts[path].encode())
    return written, _VITEST_STEPS


def _fix_for_existing(path: Path, existing: ExistingParts) -> str:
    if existing.pytest:
        return 'Nothing was written. Give it `against = "auto"` under [gate].'
    own = {_CASES: "--cases", _PROMPT: "--system"}.get(path.name)
    use = f"To use it, add `{own} {shown(path)}`. Or name" if own else "Name"
    return f"Nothing was written. {use} another folder, as in `nofluke init evals`."


def _texts(folder: Path, existing: ExistingParts) -> dict[str, str]:
    def starter(name: str) -> str:
        return (files("nofluke") / "templates/starter" / name).read_text("utf-8")

    if existing.pytest:
        return {
            CONFIG_FILE: template_text(
                f"starter/{CONFIG_FILE}", {"name": None, "env_file": _env_file(folder)}
            )
        }
    cases = _relative_to(folder, existing.cases) if existing.cases else _CASES
    if converted := existing.conversion.checked or existing.conversion.unchecked:
        cases = f"nofluke-{_CASES}" if (folder / _CASES).exists() else _CASES
    values = {
        "name": "starter" if existing == NOTHING else _name_for(folder),
        "cases": cases,
        "judge": _judge(folder, existing) if existing.conversion.needs_judge else None,
        "env_file": _env_file(folder),
        "is_starter": not existing.has_target,
        **_target(folder, existing),
    }
    texts = {CONFIG_FILE: template_text(f"starter/{CONFIG_FILE}", values)}
    if converted:
        texts[cases] = converted
    if existing.conversion.checked and existing.conversion.unchecked:
        texts[_UNCHECKED] = existing.conversion.unchecked
    if existing.cases is None:
        texts[_CASES] = starter("first-case.jsonl" if existing.has_target else _CASES)
    if not existing.has_target:
        texts[_AGENT] = starter(_AGENT)
    if existing.model and existing.system is None:
        texts[_PROMPT] = starter(_PROMPT)
    return texts


def _env_file(folder: Path) -> str | None:
    files = (each / ".env" for each in (folder, Path.cwd(), project_root()))
    found = next(filter(Path.is_file, files), None)
    return Path(os.path.relpath(found, folder)).as_posix() if found else None


def _name_for(folder: Path) -> str:
    """A name to write in the suite. History is kept by name, and a clone's folder may vary."""
    root, folder = project_root(), folder.resolve()
    is_below = root in folder.parents
    return in_project(folder, root).replace("/", "-") if is_below else folder.name or "evals"


def _relative_to(folder: Path, path: Path) -> str:
    return in_project(path.resolve(), folder.resolve())


def _target(folder: Path, existing: ExistingParts) -> Mapping[str, object]:
    if existing.model:
        return _model_target(folder, existing, existing.model)
    if existing.command:
        return {"table": "target", "target": {"command": _command(folder, existing.command)}}
    function = _function(folder, existing.function) if existing.function else "agent:answer"
    return {"table": "target", "target": {"python": function}}


def _judge(folder: Path, existing: ExistingParts) -> Mapping[str, object]:
    """The model under test, whose server and key are known to be at hand, or else a usual one."""
    return _model_target(folder, existing, existing.model or _JUDGE, "judge")


def _function(folder: Path, reference: str) -> str:
    module, _, name = reference.rpartition(":")
    if not (module and name):
        fix = "Write it like app.agent:answer, or app/agent.py:answer."
        raise UsageError(f'"{reference}" names no function', place="--function", fix=fix)
    if module_file(module, [folder, project_root()]):
        return reference
    # Name the file, since a run that starts in another folder would not find the module.
    if file := module_file(module, [Path.cwd()]):
        return f"{_relative_to(folder, file)}:{name}"
    top = module.partition(".")[0]
    if module.endswith(".py") or not top.isidentifier() or find_spec(top) is None:
        fix = "Check its path from this folder, or install it beside nofluke."
        raise UsageError(f'there is no module "{module}"', place="--function", fix=fix)
    return reference


def _command(folder: Path, text: str) -> list[str]:
    """Split a command, and make its paths relative to the suite's folder, where it will run."""
    try:
        program, *arguments = split_command(text)
    except ValueError:
        fix = 'Write it like --command "python agent.py", with every quote closed.'
        raise UsageError("is not a command line", place="--command", fix=fix) from None
    if which(program) is None:
        fix = "Check its path from this folder, and that it is executable."
        raise UsageError(f'"{program}" cannot be run', place="--command", fix=fix)

    def moved(word: str) -> str:
        is_file = not Path(word).is_absolute() and os.path.isfile(word)  # noqa: PTH113
        return Path(os.path.relpath(word, folder)).as_posix() if is_file else word

    program = program.replace(os.sep, "/")
    if "/" in program and "/" not in (program := moved(program)):
        program = f"./{program}"
    return [program, *map(moved, arguments)]


def _model_target(
    folder: Path, existing: ExistingParts, named: str, table: str = "target"
) -> Mapping[str, object]:
    provider, _, model = named.partition(":")
    if provider not in PROVIDERS:
        is_claude = named.startswith("claude") and existing.base_url is None
        provider, model = "anthropic" if is_claude else "openai", named
    if not model.strip():
        raise UsageError("names no model", place="--model", fix=f"Write {provider}:MODEL.")
    system = _relative_to(folder, existing.system) if existing.system else _PROMPT
    target = {
        "model": model,
        "base_url": existing.base_url and base_url_of(provider, existing.base_url),
        "system": system if table == "target" else None,
        "max_tokens": _MAX_TOKENS if PROVIDERS[provider].needs_max_tokens else None,
    }
    return {"table": f"{table}.{provider}", "target": {k: v for k, v in target.items() if v}}


def conversion_remarks(existing: ExistingParts) -> list[str]:
    remarks = list(existing.conversion.remarks)
    if existing.conversion.lacks_checks:
        remarks.append(
            f"Warning: no case has a check, so the suite cannot run yet. Add an [expect] table to "
            f'{CONFIG_FILE} for all of them. If a column holds the answers, name it "expected", '
            "remove what was written, and convert again."
        )
    elif existing.conversion.unchecked:
        remarks.append(
            f"The cases with no check are in {_UNCHECKED}. Give them one, and add that file to "
            f"`cases` in {CONFIG_FILE}."
        )
    if existing.conversion.needs_judge:
        remarks.append(
            f"Some checks are rubrics, so [judge] names {existing.model or _JUDGE}, which each of "
            f"their trials calls. Choose another in {CONFIG_FILE}."
        )
    return remarks


def _next_steps(folder: Path, existing: ExistingParts) -> str:
    where = "" if folder.resolve() == Path.cwd() else f" {shlex.quote(shown(folder))}"
    run = f"`{'pytest --nofluke' if existing.pytest else 'nofluke run'}{where}`"
    commit = "commit: each later change is judged against the commit before it."
    if not (existing.has_target or existing.pytest):
        agent = shown(folder / _AGENT)
        return f"Next: {run}. Then call your own agent from {agent}, and {commit}"
    fill = f"put your own cases in {shown(folder / _CASES)}, run "
    return (
        f"Next: {'' if existing.cases or existing.pytest else fill}{run}, and {commit}\n"
        f'If the evals call a deployed service, set against = "none": {CONFIG_FILE} says why.'
    )
