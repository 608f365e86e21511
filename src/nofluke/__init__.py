"""Run non-deterministic evals, and tell a real failure from a fluke.

The names in `__all__` are the whole public API. Every submodule is private.
"""

TYPE_CHECKING = False  # importing `typing` would slow every pytest start, through the plugin
if TYPE_CHECKING:
    from nofluke.commands.public import Result, run
    from nofluke.model.errors import UsageError
    from nofluke.model.trial import Grade, ToolCall
    from nofluke.retry.faults import TransportError
    from nofluke.targets.context import Context
    from nofluke.targets.recordings import recorded
    from nofluke.targets.reply import Reply

__version__ = "0.1.0"
__all__ = [
    "Context",
    "Grade",
    "Reply",
    "Result",
    "ToolCall",
    "TransportError",
    "UsageError",
    "recorded",
    "run",
]

_HOMES = {
    "Context": "targets.context",
    "Grade": "model.trial",
    "Reply": "targets.reply",
    "Result": "commands.public",
    "ToolCall": "model.trial",
    "TransportError": "retry.faults",
    "UsageError": "model.errors",
    "recorded": "targets.recordings",
    "run": "commands.public",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'nofluke' has no attribute {name!r}")
    from importlib import import_module

    globals()[name] = getattr(import_module(f"nofluke.{_HOMES[name]}"), name)
    return globals()[name]
