"""Carry out a chat model's tool calls with the fixture's methods."""

from collections.abc import Collection, Iterable
from typing import Any

from nofluke.formats.storable import as_text, plain_data
from nofluke.model.trial import Step
from nofluke.retry.faults import describe
from nofluke.targets.context import TrialState
from nofluke.targets.reply import Ungradable, check_size
from nofluke.targets.target import Overrun, TimeLeft


def function_names(tools: Iterable[dict[str, Any]]) -> tuple[str, ...]:
    """The tools that are ours to carry out. One of another type, the provider runs itself."""
    functions = (tool for tool in tools if tool.get("type", "function") == "function")
    return tuple(str(tool.get("function", tool).get("name")) for tool in functions)


async def carried_out(
    name: str, arguments: Any, declared: Collection[str], trial: TrialState, time_left: TimeLeft
) -> Step:
    """The call with its result. A bad call's result is an error for the model to read."""

    def refused(why: str) -> Step:
        return Step("tool", f"Error: {why}", name, arguments, failed=True)

    assert trial.fixture is not None
    if name not in declared:
        return refused(f'there is no tool "{name}". The tools are: {", ".join(declared)}.')
    if not isinstance(arguments, dict):
        return refused("the arguments must be one JSON object.")
    try:
        # A copy, so that a method which changes its arguments does not change what is graded.
        result = await trial.fixture.call(name, plain_data(arguments), time_left)
    except (Overrun, Ungradable):
        raise
    except (NameError, ImportError) as error:
        # No call can cause these, and a model's apology for one might pass the case's checks.
        raise Ungradable(f"The fixture is broken: {name} raised {describe(error)}") from None
    except Exception as error:
        if trial.retrier.fault_in(error):
            raise
        return refused(describe(error))
    text = "null" if result is None else as_text(plain_data(result))
    check_size(len(text))
    return Step("tool", text, name, arguments)
