"""End the process groups that we started, even if we are killed.

A shell waits on a pipe that only we hold open, and then kills the groups that are still listed.
"""

import os
import subprocess
import sys
import threading
from contextlib import suppress

_SCRIPT = """
groups=" "
while read -r change group; do
  case "$change$groups" in
    +*) groups="$groups$group " ;;
    *" $group "*) groups="${groups%% $group *} ${groups#* $group }" ;;
  esac
done
for group in $groups; do kill -s KILL -- "-$group"; done
"""


class _Reaper:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._shell: subprocess.Popen[bytes] | None = None
        self._pipe: int | None = None

    def tell(self, change: str, group: int) -> None:
        with self._lock, suppress(OSError):  # with no shell, only a kill leaves anything behind
            if self._pipe is None:
                theirs, self._pipe = os.pipe()
                with os.fdopen(theirs, "rb") as stdin:
                    self._shell = subprocess.Popen(
                        ["/bin/sh", "-c", _SCRIPT],
                        cwd="/",
                        stdin=stdin,
                        stdout=subprocess.DEVNULL,
                        stderr=subprocess.DEVNULL,
                        start_new_session=True,
                    )
                self._shell.returncode = 0  # it ends after we do, so it cannot be waited for
            os.write(self._pipe, f"{change} {group}\n".encode())

    def start_afresh(self) -> None:
        """A forked process must not keep its parent's pipe open."""
        if self._pipe is not None:
            os.close(self._pipe)
        self._lock, self._shell, self._pipe = threading.Lock(), None, None


_REAPER = _Reaper()
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_REAPER.start_afresh)


def get_ready() -> None:
    """Before a group is started, so that listing it afterwards takes no time."""
    has_ended(0)


def end_with_us(group: int) -> None:
    if sys.platform != "win32":
        _REAPER.tell("+", group)


def has_ended(group: int) -> None:
    """Its number may now be given to a stranger."""
    if sys.platform != "win32":
        _REAPER.tell("-", group)
