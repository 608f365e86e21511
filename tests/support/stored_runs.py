"""Store a small run with given outcomes, judged by the real gate."""

from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from nofluke.lifecycle.owner import RunOwner
from nofluke.model.summary import Summary, planned_case
from nofluke.model.trial import CheckResult, Trial

OUTCOMES = {"P": "pass", "F": "fail", "E": "error"}

NASTY = [
    "<script>window.hacked=1</script><img src=x onerror='window.hacked=1'>",
    "</script><!--<script>",
    "a|b `c` **d** [e](http://127.0.0.1:9/) ![f](g) @team #1 $x$ &amp;",
    "line\n::error::forged\r\n##[error]forged",
    "::stop-commands::x,y=z%0A",
    "[bold red]rich[/] \x1b[31mred\x07 \u202egpj.exe",
    '=HYPERLINK("http://127.0.0.1:9/")',
    "{{ 7*7 }} ]]> [[ATTACHMENT|secret.txt]]",
]


def start(number, outcomes, *, definitions=None, bar=0, **fields):
    """The owner of run `number`, before its first trial. It is of main unless `fields` say."""
    cases = {
        name: planned_case(
            len(letters), **{"source": f"cases.jsonl:{line}"} | (definitions or {}).get(name, {})
        )
        for line, (name, letters) in enumerate(outcomes.items(), 1)
    }
    plan = Summary(
        run_id=f"run-{number}",
        suite="demo",
        started_at=datetime(2026, 1, 1, tzinfo=UTC) + timedelta(hours=number),
        commit=f"{number:07}",
        tree=f"tree-{number}",
        dirty=False,
        branch="main",
        default_branch="main",
        config={"gate": {"min_pass_rate": bar}},
        cases=cases,
    )
    return RunOwner(replace(plan, **fields)).begin()


def finish(owner, outcomes, output="the model's words"):
    for name, letters in outcomes.items():
        for repeat, letter in enumerate(letters, 1):
            outcome = OUTCOMES[letter]
            check = CheckResult("equals", outcome, "the right answer", output)
            owner.add(Trial(name, repeat, outcome, output=output, checks=(check,)))
    return owner.finish()


def store(number, outcomes=None, *, output="the model's words", **fields):
    outcomes = outcomes or {"a": "PPP"}
    return finish(start(number, outcomes, **fields), outcomes, output)
