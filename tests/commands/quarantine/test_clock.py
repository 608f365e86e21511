from datetime import timedelta

from support.clock import NOON, TODAY, shift_to
from support.quarantining import entry, write_suite


def test_an_entry_holds_through_its_last_day_and_ends_at_midnight(project):
    write_suite(project, a={"quarantine": entry(until=2)})
    midnight = NOON + timedelta(days=2, hours=12)

    runs = [
        project.nofluke("run", "--json", env=shift_to(moment)).json
        for moment in (midnight - timedelta(hours=1), midnight)
    ]

    assert [run["quarantine"]["ids"] for run in runs] == [["a"], []]
    assert runs[0]["started_at"].startswith(str(TODAY + timedelta(2)))
