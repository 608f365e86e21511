"""CPU time of `quarantine add` on a long YAML suite: `python benchmarks/quarantine_edit.py`."""

import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

CASES, TIMES, TARGET_SECONDS = 20_000, 5, 3
CASE = """\
- id: case-{0}
  input: How long does refund number {0} take?
  tags: [billing, policy]
  expect:
    must_contain: ["10 days"]
"""
ENTRY = ["--owner", "billing-team", "--kind", "wrong_label", "--reason", "the label says 5-7 days"]


def cpu_seconds(folder, *arguments):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, "-m", "nofluke", "quarantine", *arguments]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main(folder):
    (folder / "nofluke.toml").write_text(
        'cases = "cases.yaml"\n[target]\npython = "agent:answer"\n'
    )
    (folder / "cases.yaml").write_text("".join(map(CASE.format, range(CASES))))
    name, adding, releasing = f"case-{CASES // 2}", [], []
    for _ in range(TIMES):
        adding.append(cpu_seconds(folder, "add", name, *ENTRY))
        releasing.append(cpu_seconds(folder, "release", name))
    print(f"add: {median(adding):.2f} s (target: under {TARGET_SECONDS} s)")
    print(f"release: {median(releasing):.2f} s")
    return median(adding) >= TARGET_SECONDS


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(main(Path(temporary)))
