"""A worker's questions reach the run's owner, whatever carries them."""

import pytest
from support.suites import case, trials_in, write_suite

AGENT = """
    import pathlib
    faulted = set()
    async def answer(text, context):
        if text == "writes":
            context.mark_written()
            journal = pathlib.Path(context.settings["out"]).glob("*side*effect*")
            return "ok" if any("writes" in file.read_text() for file in journal) else "unnoted"
        if text == "faults" and context.repeat not in faulted:
            faulted.add(context.repeat)
            raise ConnectionResetError
        return "ok"
"""


@pytest.mark.parametrize("executor", ["local", "dask"])
def test_the_owner_notes_a_write_first_and_keeps_the_one_retry_budget(project, executor):
    cases = [case("writes", "writes"), case("z-faults", "faults")]
    settings = f'[settings]\nout = "{project.path / "out"}"'
    top = "concurrency = 1\nrepeats = 3"
    write_suite(project, cases, AGENT, top=top, tables=settings, retry="budget = 2")

    done = project.nofluke("run", "--executor", executor, "--out", "out", "--json")

    outcomes = [trial["outcome"] for trial in trials_in(project.path / "out")]
    assert done.json["cases"]["writes"]["outcomes"].startswith("P") and "fail" not in outcomes
    assert (done.json["retries"]["total"], "retry_budget" in done.rules) == (2, True)
