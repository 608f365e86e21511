"""Turn a case's input into chat messages, through the suite's templates."""

from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from nofluke.formats.references import prompt_file
from nofluke.formats.templates import Template, TemplateError, as_text, template
from nofluke.formats.text import place, read_text
from nofluke.model.case import Case
from nofluke.model.errors import Problem, UsageError, raise_problems
from nofluke.model.words import counted, listed
from nofluke.providers.base import Message

_A_RUBRIC = "Grade-this-output"


class Conversation(NamedTuple):
    """The opening messages, and the further user turns to send after each reply of the model."""

    messages: list[Message]
    follow_ups: list[str]


class Prompts:
    def __init__(self, system: str | None, prompt: str | None, folder: Path, where: str) -> None:
        self._system = _template(system, folder, where) if system else None
        self._prompt = _template(prompt, folder, where) if prompt else None
        self._where = where

    def conversation(self, input: Any, settings: Mapping[str, Any]) -> Conversation:
        """The messages for a case's input. Raises TemplateError if a template needs more."""
        opening = []
        if self._system:
            opening = [_message("system", self._system.filled(input, settings=settings))]
        turns = _turns(input)
        if self._prompt is None:
            if isinstance(turns, list) and turns and all(isinstance(t, str) for t in turns):
                return Conversation([*opening, _message("user", turns[0])], turns[1:])
            said = turns if _are_messages(turns) else [_message("user", as_text(input))]
            return Conversation(opening + said, [])
        if self._passes_over_prompt(input):
            return Conversation(opening + turns, [])
        history = turns if _are_messages(turns) and not self._lays_out(input) else []
        asked = _message("user", self._prompt.filled(input, settings=settings))
        return Conversation([*opening, *history, asked], [])

    def check(self, cases: Collection[Case], settings: Mapping[str, Any]) -> None:
        """Before any call, refuse cases whose input would not reach the model as it was meant."""
        problems = []
        for case in cases:
            try:
                self.conversation(case.input, settings)
            except TemplateError as error:
                problems.append(Problem(str(error), place(case.path, case.line), error.fix))
        raise_problems(problems)
        prompt = self._prompt
        if prompt and prompt.foreign and any(self._drops(case.input) for case in cases):
            written = next(iter(prompt.foreign.values()))
            cause = f"the prompt's {written} is not filled in, so the model would get no input"
            raise UsageError(cause, place=self._where, fix="Write {{ input }} in its place.")

    def check_as_helper(self, settings: Mapping[str, Any], who: str, asked: str) -> None:
        """Refuse the templates of a judge or a simulated user if they drop what it is `asked`."""
        try:
            if _A_RUBRIC in str(self.conversation(_A_RUBRIC, settings)):
                return
            cause = f"{who}'s prompt leaves out {asked}"
        except TemplateError as error:
            cause = f"{who}'s prompt: {error}"
        fix = f"In {who}'s prompt, {{{{ input }}}} stands for {asked}."
        raise UsageError(cause, place=self._where, fix=fix)

    def cautions(self, cases: Collection[Case]) -> Iterator[str]:
        """Warnings about a prompt or an input that is not sent, though that may be intended."""
        if names := [case.id for case in cases if self._passes_over_prompt(case.input)]:
            yield (
                f"`prompt` was not sent for {counted(len(names), 'case')} whose input is a list of "
                f"messages: {listed(names)}. Put what every case should get in `system`."
            )
        if names := [case.id for case in cases if self._drops(case.input)]:
            yield (
                f"The model was not sent the input of {counted(len(names), 'case')}: "
                f"{listed(names)}. Add {{{{ input }}}} to `prompt`."
            )

    def _lays_out(self, input: Any) -> bool:
        """Whether the prompt's template itself prints the input's messages."""
        assert self._prompt is not None
        uses, parts = self._prompt.uses, self._prompt.looks_into.get("input", set())
        if isinstance(input, dict):
            return "messages" in uses or "messages" in parts
        only_wraps = "input" in self._prompt.prints or any(isinstance(p, str) for p in parts)
        return "input" in uses and not only_wraps

    def _passes_over_prompt(self, input: Any) -> bool:
        if self._prompt is None or not _are_messages(_turns(input)) or self._lays_out(input):
            return False
        used = self._prompt.uses | self._prompt.looks_into.get("input", set())
        return not (isinstance(input, dict) and used & input.keys())

    def _drops(self, input: Any) -> bool:
        if self._prompt is None or not input or _are_messages(_turns(input)):
            return False
        uses = self._prompt.uses | (self._system.uses if self._system else set())
        return uses <= {"settings"} - set(input if isinstance(input, dict) else ())


def messages_in(input: Any) -> list[Message] | None:
    """The messages that an input is, or has under `messages`."""
    return turns if _are_messages(turns := _turns(input)) else None


def _message(role: str, content: Any) -> Message:
    return {"role": role, "content": content}


def _turns(input: Any) -> Any:
    return input.get("messages") if isinstance(input, dict) else input


def _are_messages(turns: Any) -> bool:
    is_listed = isinstance(turns, list) and bool(turns)
    return is_listed and all(isinstance(turn, dict) and "role" in turn for turn in turns)


def _template(given: str, folder: Path, where: str) -> Template:
    file = prompt_file(given, folder)
    try:
        return template(read_text(file).rstrip("\n") if file else given)
    except TemplateError as error:
        where = place(file, error.line) if file else where
        raise UsageError(str(error), place=where, fix=error.fix) from None
