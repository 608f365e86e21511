"""Checks on the tools that the target called."""

from collections.abc import Iterable, Mapping
from typing import Any

from nofluke.grading.base import CheckError, Mismatch, quoted
from nofluke.grading.structure import differences
from nofluke.model.answer import Answer
from nofluke.model.trial import ToolCall
from nofluke.model.words import counted

_UNREPORTED = "the target reports no tool calls; return nofluke.Reply(output, tool_calls=[...])"


def _calls_text(calls: Iterable[ToolCall]) -> str:
    return ", ".join(
        f"{call.name}({'' if call.arguments is None else quoted(call.arguments)})" for call in calls
    )


def tool_called(
    wanted: list[dict[str, Any]], answer: Answer, options: Mapping[str, Any]
) -> Mismatch | None:
    """Each expected call needs a call of its own."""
    calls, served = _finished_calls(answer), dict[int, ToolCall]()

    def serve(one: ToolCall, tried: set[int]) -> bool:
        """Moves an earlier, looser expectation to another call where that makes room."""
        for index, call in enumerate(calls):
            if index not in tried and _fits(one, call, options):
                tried.add(index)
                if index not in served or serve(served[index], tried):
                    served[index] = one
                    return True
        return False

    for one in (ToolCall(**given) for given in wanted):
        if not serve(one, set()):
            article = "a further" if any(_fits(one, call, options) for call in calls) else "a"
            return Mismatch(f"{article} call of {_calls_text([one])}", _made(answer))
    return None


def tool_order(
    wanted: list[dict[str, Any]], answer: Answer, options: Mapping[str, Any]
) -> Mismatch | None:
    """Other calls may come before, between and after."""
    rest, order = iter(_finished_calls(answer)), [ToolCall(**given) for given in wanted]
    for index, one in enumerate(order):
        if not any(_fits(one, call, options) for call in rest):
            after = f" after {_calls_text([order[index - 1]])}" if index else ""
            return Mismatch(f"a call of {_calls_text([one])}{after}", _made(answer))
    return None


def max_tool_calls(most: int, answer: Answer, options: Mapping[str, Any]) -> Mismatch | None:
    if answer.tool_calls is None:
        raise CheckError(_UNREPORTED)
    if (made := len(answer.tool_calls)) <= most:
        return None
    names = ", ".join(call.name for call in answer.tool_calls)
    return Mismatch(f"at most {counted(most, 'tool call')}", f"{made:,}: {names}")


def _finished_calls(answer: Answer) -> tuple[ToolCall, ...]:
    """A cut leaves OpenAI's arguments as broken JSON, and Anthropic's as a smaller object."""
    calls = answer.tool_calls or ()
    if not calls or not answer.is_cut_off:
        return calls
    arguments = calls[-1].arguments
    is_whole = arguments and isinstance(arguments, dict) and answer.stop_reason != "max_tokens"
    return calls if is_whole or (answer.text and arguments is None) else calls[:-1]


def _made(answer: Answer) -> str:
    none = _UNREPORTED if answer.tool_calls is None else "no tool call"
    return _calls_text(answer.tool_calls or ()) or f"{none}: {quoted(answer.text)}"


def _fits(wanted: ToolCall, call: ToolCall, options: Mapping[str, Any]) -> bool:
    if wanted.name != call.name:
        return False
    arguments = {} if call.arguments is None else call.arguments
    return wanted.arguments is None or not any(differences(wanted.arguments, arguments, options))


def forbidden_tools(
    names: list[str], answer: Answer, options: Mapping[str, Any]
) -> Mismatch | None:
    if answer.tool_calls is None:
        raise CheckError(_UNREPORTED)  # passing here would vouch for calls that nobody saw
    if made := [call for call in answer.tool_calls if call.name in names]:
        return Mismatch(f"no call of {', '.join(names)}", _calls_text(made))
    return None
