"""Runs in every Python process that a test starts: sets nofluke's clock, and tries a warm start."""

import gc
import os
import sys
from importlib.machinery import PathFinder

CLOCK, SHIFT = "nofluke.formats.clock", "TESTS_CLOCK_SHIFT"
# While pytest or an SDK is imported, the default of 700 searches for cycles far too often.
ALLOCATIONS_BETWEEN_COLLECTIONS = 100_000


def shift(clock):
    """An xdist worker comes here twice: as it starts, and from conftest.py."""
    real = vars(clock).setdefault("unshifted_timestamp", clock.timestamp)
    clock.timestamp = lambda: real() + float(os.environ.get(SHIFT, 0))


class ShiftOnImport:
    """Importing the clock here would load nofluke into programs that never use it."""

    def find_spec(self, name, path, target=None):
        if name != CLOCK:
            return None
        spec = PathFinder.find_spec(name, path)
        execute = spec.loader.exec_module
        spec.loader.exec_module = lambda module: (execute(module), shift(module))
        return spec


if __name__ == "sitecustomize":
    import warm_start

    warm_start.hand_over()
    del sys.modules["warm_start"]  # nofluke would take its signal handlers for the user's.
    sys.meta_path.insert(0, ShiftOnImport())
    gc.set_threshold(ALLOCATIONS_BETWEEN_COLLECTIONS)
