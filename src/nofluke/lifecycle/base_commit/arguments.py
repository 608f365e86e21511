"""Today's command line as the base commit's."""

import re

from nofluke.lifecycle.base_commit.checkout import Checkout


def own_argument(base: Checkout, word: str) -> str:
    """Also maps a path inside a word, as in `--report=PATH`, `PATH::test` or a line for `sh -c`."""
    if (whole := base.own(word)) != word:
        return whole
    inside = re.escape(str(base.today)) + r"""(?![\w.-])[^\s'":;,|&]*"""
    return re.sub(inside, lambda path: base.own(path[0]), word)
