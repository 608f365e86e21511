"""Every sentence that the gate stores in a summary.

To word a new `Cause` or `Caution`, register a function with `wording.words` or `wording.sentence`
in any module of this package.
"""

import importlib
import pkgutil
from collections.abc import Iterable, Iterator
from functools import cache

from nofluke.gate.causes import Cause, Caution
from nofluke.gate.messages.wording import aside, sentence, words
from nofluke.model.summary import Reason


def reason_for(cause: Cause) -> Reason:
    _register_all()
    message, advice = words(cause)
    return Reason(cause.rule, message, cause.cases, advice)


def warning_for(caution: Caution) -> str:
    return next(warnings_for([caution]))


def warnings_for(cautions: Iterable[Caution]) -> Iterator[str]:
    """A remark that several share is made once."""
    _register_all()
    said = {""}
    for caution in cautions:
        remark = aside(caution)
        yield sentence(caution) if remark in said else f"{sentence(caution)} {remark}"
        said.add(remark)


@cache
def _register_all() -> None:
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
