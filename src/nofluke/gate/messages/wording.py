"""The tables in which each cause finds its sentence."""

from functools import singledispatch
from typing import NamedTuple

from nofluke.gate.causes import Cause, Caution


class Words(NamedTuple):
    """What happened, and what to do next."""

    message: str
    advice: str | None = None


@singledispatch
def words(cause: Cause) -> Words:
    raise TypeError(f"{type(cause).__name__} has no words in nofluke.gate.messages")


@singledispatch
def sentence(caution: Caution) -> str:
    raise TypeError(f"{type(caution).__name__} has no sentence in nofluke.gate.messages")


@singledispatch
def aside(caution: Caution) -> str:
    """What holds for every warning of its kind, and follows only the first."""
    return ""
