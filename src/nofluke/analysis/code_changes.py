"""Which of the files that two runs read differ, and which of those are only prompts."""

from collections.abc import Sequence
from typing import NamedTuple

from nofluke.model.prompt_files import holds_prompt
from nofluke.model.summary import Summary


class CodeChanges(NamedTuple):
    """`known` is False where the fingerprints differ, and nothing says in which files."""

    prompts: tuple[str, ...] = ()
    code: tuple[str, ...] = ()
    known: bool = True

    @property
    def beyond_prompts(self) -> bool:
        return bool(self.code) or not self.known


def code_differs(a: Summary, b: Summary) -> bool:
    """An imported run has no fingerprint, so nothing is known to differ."""
    return len({a.fingerprint.code, b.fingerprint.code} - {None}) == 2


def code_changes(a: Summary, b: Summary, in_git: Sequence[str] = ()) -> CodeChanges:
    """`in_git` are the files that differ between the runs' commits, for runs that list none."""
    if not code_differs(a, b):
        return CodeChanges()
    sent = {name for run in (a, b) for name in _sent_files(run)}
    if a.code_files is not None and b.code_files is not None:
        names = sorted({name for name, _ in a.code_files.items() ^ b.code_files.items()})
    elif _reads_only_prompts(a) and _reads_only_prompts(b):
        return CodeChanges(prompts=tuple(sorted(sent)))
    else:
        names = list(in_git)
    prompts = tuple(name for name in names if name in sent or holds_prompt(name))
    return CodeChanges(prompts, tuple(n for n in names if n not in prompts), known=bool(names))


def _chat_table(run: Summary) -> dict[str, object] | None:
    target = run.config.get("target") or {}
    return next((table for table in target.values() if isinstance(table, dict)), None)


def _sent_files(run: Summary) -> list[str]:
    table = _chat_table(run) or {}
    named = {key: table.get(key) for key in ("system", "prompt", "tools")}
    return [
        name.removeprefix("./")
        for key, name in named.items()
        if isinstance(name, str) and (key == "tools" or holds_prompt(name))
    ]


def _reads_only_prompts(run: Summary) -> bool:
    return _chat_table(run) is not None and not run.config.get("code")
