"""The commands that a next step quotes, ready to copy."""

import shlex

from nofluke.gate.causes import Names, Recheck

_MOST_IDS = 5


def accept_command(names: Names = (), *, with_reason: bool = True) -> str:
    """In backticks. With no `names` it accepts the whole run."""
    parts = ["nofluke accept", *_case_options(names), *(["--reason WHY"] if with_reason else [])]
    more = len(names) - _MOST_IDS
    return f"`{' '.join(parts)}`" + (f" (add a --case for the other {more:,})" if more > 0 else "")


def recheck_command(recheck: Recheck, names: Names) -> str:
    """In backticks. For many cases it runs the whole suite."""
    names = names if len(names) <= _MOST_IDS else ()
    if recheck.by_pytest:
        return f"`{shlex.join(['pytest', '--nofluke', *names])}`"
    path = [shlex.quote(recheck.path)] if recheck.path else []
    return f"`{' '.join(['nofluke run', *path, *_case_options(names)])}`"


def _case_options(names: Names) -> list[str]:
    return [f"--case {shlex.quote(name)}" for name in names[:_MOST_IDS]]
