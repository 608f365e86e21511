"""What the gate decides, and for how many calls, on a few seeds of every simulated scenario.

python -m benchmarks.seeded_verdicts > tests/gate/seeded_verdicts.json

A test compares the gate with that file, so a change that is not meant to move a verdict cannot.
Write the file again only with a change that is meant to, and read the difference.
"""

import json

from benchmarks import base_gate, metrics_gate, regression_gate


def _on_stored_counts(seed):
    return {row.title: row.simulate(f"{row.title} {seed}") for row in regression_gate.ROWS}


def _with_a_base(seed):
    found = {}
    for depth in base_gate.DEPTHS:
        criteria = base_gate.history(seed, depth)
        for row in (row[depth] for row in base_gate.ROWS if depth in row):
            title = f"{row.title}, history of {depth}"
            found[title] = row.simulate(f"{title} {seed}", criteria)
    return found


def _under_limits(seed):
    return {row.title: row.simulate(seed) for row in metrics_gate.ROWS}


PARTS = {"stored counts": _on_stored_counts, "base": _with_a_base, "limits": _under_limits}


def verdicts(part, seeds=2):
    """One line of text for each scenario and seed."""
    return [
        f"{title}, seed {seed}: "
        + ", ".join(f"{name} {round(value, 3):g}" for name, value in figures.items())
        for seed in range(seeds)
        for title, figures in PARTS[part](seed).items()
    ]


if __name__ == "__main__":
    print(json.dumps({part: verdicts(part) for part in PARTS}, indent=1))
