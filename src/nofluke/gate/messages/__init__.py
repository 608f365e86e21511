"""Every sentence that the gate stores in a summary.

To word a new `Cause` or `Caution`, register a function with `wording.words` or `wording.sentence`
in any module of this package.
"""

import importlib
import pkgutil
from functools import cache

from nofluke.gate.causes import Cause, Caution
from nofluke.gate.messages.wording import sentence, words
from nofluke.model.summary import Reason


def reason_for(cause: Cause) -> Reason:
    _register_all()
    message, advice = words(cause)
    return Reason(cause.rule, message, cause.cases, advice)


def warning_for(caution: Caution) -> str:
    _register_all()
    return sentence(caution)


@cache
def _register_all() -> None:
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
