"""The list of cases that the run's report and the sweep's page share, with its data."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from nofluke.formats.escape import visible
from nofluke.model.summary import Summary
from nofluke.report import pages
from nofluke.report.case_words import question_of
from nofluke.report.html_evidence import page_evidence
from nofluke.report.view import OpenRun
from nofluke.store.evidence import read_evidence
from nofluke.store.lookup import CaseRecords
from nofluke.store.runs import runs_folder, whole_folder

DATA_BYTES = 23_000_000
SCRIPTS = ("case.js", "search.js", "report.js")
_LONGEST_QUESTION, _SHORTEST_QUESTION = 160, 60

Row = dict[str, Any]


def opened(run: Summary, folder: Path | None = None, title: str | None = None) -> OpenRun:
    folder = folder or whole_folder(runs_folder() / run.run_id, run.run_id)
    return OpenRun(run, CaseRecords(folder, for_all=True), title)


def questions_of(run: OpenRun) -> dict[str, str]:
    """Each case's input in a line. A run with very many cases has no room for them."""
    most = min(_LONGEST_QUESTION, DATA_BYTES // 8 // max(1, len(run.summary.cases)))
    found = read_evidence(run.records.folder) if most >= _SHORTEST_QUESTION else ()
    return {each.case: question_of(each.input, most) for each in found}


def case_row(run: Summary, name: str, question: str, **more: Any) -> Row:
    """What the script draws of a case that is not open. `more` must be `visible` already."""
    case = run.cases[name]
    about = {
        "group": visible(case.group or ""),
        "tags": [*map(visible, case.tags), *(["must pass"] if case.must_pass else [])],
        "question": visible(question),
        "source": visible(case.source or ""),
    }
    return {"id": visible(name)} | {key: value for key, value in (about | more).items() if value}


def case_list(
    run: OpenRun,
    rows: Mapping[str, Row],
    columns: Sequence[str],
    troubled: Collection[str],
    *,
    compared: Sequence[OpenRun] = (),
    earlier: Sequence[OpenRun] = (),
    room: int = DATA_BYTES,
    **more: Any,
) -> dict[str, Any]:
    """The values of `cases.html`. Each row's `figures` go under `columns`.

    The cases' evidence is cut to fit in `room` bytes, but the list of cases never is.
    """
    listed = list(rows.values())
    data = {"cases": listed, "columns": list(map(visible, columns)), **more}
    listing = pages.embedded(data | {"runName": visible(run.summary.run_id)})
    room = max(room - len(listing.encode()), room // 10)
    evidence = page_evidence(run, compared, earlier, list(rows), troubled, room)
    return {
        "columns": columns,
        "statuses": Counter(row["status"] for row in listed),
        "histories": Counter(row["history"] for row in listed if "history" in row),
        "groups": sorted({row["group"] for row in listed if "group" in row}),
        "left_out": evidence.left_out,
        "data": listing,
        "trials": pages.embedded({"cases": evidence.cases, "texts": evidence.texts}),
    }
