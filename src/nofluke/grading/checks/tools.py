"""The checks on which tools the target called, how often, and in what order."""

from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from nofluke.formats.fields import Count, Data, Name, Texts, as_list, short_for
from nofluke.formats.validation import Schema
from nofluke.grading.base import Check, CheckContext, CheckError, Mismatch, Options, quoted
from nofluke.grading.checks.values import differences
from nofluke.model.transcript import Transcript
from nofluke.model.trial import ToolCall
from nofluke.model.words import counted

_REPORT_THEM = "return nofluke.Reply(output, tool_calls=[...])"
_UNREPORTED = f"the target reports no tool calls; {_REPORT_THEM}"


class ToolExpectation(Schema):
    name: Name
    arguments: Data = None


ToolExpectations = Annotated[
    list[Annotated[ToolExpectation, short_for("name")]],
    Field(min_length=1),
    BeforeValidator(as_list),
]


def _tool_called(
    wanted: list[dict[str, Any]], transcript: Transcript, context: CheckContext
) -> Mismatch | None:
    """Each expected call needs a call of its own."""
    calls, served = _finished_calls(transcript), dict[int, ToolCall]()

    def serve(one: ToolCall, tried: set[int]) -> bool:
        """Find a call for `one`, moving an earlier expectation to another call if need be."""
        for index, call in enumerate(calls):
            if index not in tried and _fits(one, call, context.options):
                tried.add(index)
                if index not in served or serve(served[index], tried):
                    served[index] = one
                    return True
        return False

    for one in (ToolCall(**given) for given in wanted):
        if not serve(one, set()):
            _require_sight_of(one, transcript)
            is_taken = any(_fits(one, call, context.options) for call in calls)
            article = "a further" if is_taken else "a"
            return Mismatch(f"{article} call of {_calls_text([one])}", _made(transcript))
    return None


def _tool_order(
    wanted: list[dict[str, Any]], transcript: Transcript, context: CheckContext
) -> Mismatch | None:
    """Other calls may come before, between and after."""
    rest, order = iter(_finished_calls(transcript)), [ToolCall(**given) for given in wanted]
    for index, one in enumerate(order):
        if not any(_fits(one, call, context.options) for call in rest):
            for each in order[: index + 1]:
                _require_sight_of(each, transcript)
            after = f" after {_calls_text([order[index - 1]])}" if index else ""
            return Mismatch(f"a call of {_calls_text([one])}{after}", _made(transcript))
    return None


def _max_tool_calls(most: int, transcript: Transcript, context: CheckContext) -> Mismatch | None:
    if (made := len(calls := transcript.tool_calls or ())) <= most:
        _require_known_calls(transcript)
        return None
    names = ", ".join(call.name for call in calls)
    return Mismatch(f"at most {counted(most, 'tool call')}", f"{made:,}: {names}")


def _forbidden_tools(
    names: list[str], transcript: Transcript, context: CheckContext
) -> Mismatch | None:
    if made := [call for call in transcript.tool_calls or () if call.name in names]:
        return Mismatch(f"no call of {', '.join(names)}", _calls_text(made))
    _require_known_calls(transcript)
    return None


def require_every_call(transcript: Transcript) -> None:
    """A result that a further call could overturn is an error, if one may have been missed."""
    if transcript.missing_calls:
        raise CheckError(
            f"some tool calls may be missing, since {transcript.missing_calls}; {_REPORT_THEM}"
        )


def require_arguments(transcript: Transcript, name: str | None = None) -> None:
    """Raise CheckError if the arguments of a call of this tool, or of any, were not captured."""
    bare = {call.name for call in transcript.tool_calls or () if call.arguments is None}
    for step in transcript.steps if bare else ():
        if "arguments" in step.unseen and step.name in bare and name in (None, step.name):
            raise CheckError(
                f"the span of {step.name} does not hold its arguments; "
                f"have your instrumentation record content, or {_REPORT_THEM}"
            )


def _require_known_calls(transcript: Transcript) -> None:
    require_every_call(transcript)
    if transcript.tool_calls is None:
        raise CheckError(_UNREPORTED)  # A pass would vouch for calls that nobody saw.


def _require_sight_of(wanted: ToolCall, transcript: Transcript) -> None:
    require_every_call(transcript)
    if wanted.arguments is not None:
        require_arguments(transcript, wanted.name)


def _finished_calls(transcript: Transcript) -> tuple[ToolCall, ...]:
    """The tool calls, without the last one if the reply was cut off in the middle of it.

    A cut leaves OpenAI's arguments as broken JSON, and Anthropic's as a smaller object.
    """
    calls = transcript.tool_calls or ()
    if not calls or not transcript.is_cut_off:
        return calls
    arguments = calls[-1].arguments
    is_whole = arguments and isinstance(arguments, dict) and transcript.stop_reason != "max_tokens"
    return calls if is_whole or (transcript.output and arguments is None) else calls[:-1]


def _made(transcript: Transcript) -> str:
    none = _UNREPORTED if transcript.tool_calls is None else "no tool call"
    return _calls_text(transcript.tool_calls or ()) or f"{none}: {quoted(transcript.output)}"


def _fits(wanted: ToolCall, call: ToolCall, options: Options) -> bool:
    if wanted.name != call.name:
        return False
    arguments = {} if call.arguments is None else call.arguments
    return wanted.arguments is None or not any(differences(wanted.arguments, arguments, options))


def _calls_text(calls: Iterable[ToolCall]) -> str:
    return ", ".join(
        f"{call.name}({'' if call.arguments is None else quoted(call.arguments)})" for call in calls
    )


def _names_tools(names: list[str]) -> list[str]:
    for name in names:
        if "," in name:  # No tool has such a name, so the check could never fail.
            raise ValueError(f'"{name}" is read as one name\nWrite the names as a list.')
    return names


def _orders_tools(calls: list[ToolExpectation]) -> list[ToolExpectation]:
    _names_tools([call.name for call in calls])
    return calls


TOOL_CALLED = Check("tool_called", ToolExpectations, _tool_called, lists="tools")
TOOL_ORDER = Check(
    "tool_order",
    Annotated[ToolExpectations, AfterValidator(_orders_tools)],
    _tool_order,
    lists="tools",
)
MAX_TOOL_CALLS = Check("max_tool_calls", Count, _max_tool_calls, for_absence=True, every_turn=True)
FORBIDDEN_TOOLS = Check(
    "forbidden_tools",
    Annotated[Texts, AfterValidator(_names_tools)],
    _forbidden_tools,
    lists="names",
    for_absence=True,
    every_turn=True,
)
