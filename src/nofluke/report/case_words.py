"""The words for one case's evidence, for `show` and the HTML report. The caller escapes them."""

import json
import shlex
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from nofluke.analysis.case_study import (
    CaseStudy,
    Contrast,
    Divergence,
    OtherRun,
    TrialGroup,
    shown_steps,
)
from nofluke.formats.storable import as_text
from nofluke.model.stop_reasons import is_cut_off, is_refused
from nofluke.model.summary import Summary
from nofluke.model.trial import CaseEvidence, CheckResult, Ended, Step, Trial
from nofluke.model.words import counted, listed, shared_length
from nofluke.report.cost import (
    dollars,
)
from nofluke.report.replay import replayed_mark
from nofluke.store.evidence import keeps_evidence

OUTCOME_WORDS = {"pass": "passed", "fail": "failed", "error": "errored"}
TIMES = "\N{MULTIPLICATION SIGN}"
_ENDINGS: dict[Ended, str] = {
    "user_done": "the user was done",
    "script_ended": "the script ended",
    "max_turns": "it reached max_turns",
}
_IN_A_LINE, _BEFORE_DIFFERENCE = 160, 50
_MOST_GROUPS_TOLD_APART = 20


def show_command(case: str, run: str | None, *options: str) -> str:
    """The command that shows a case, in an order that parses and reads well whatever its id."""
    named = [run] if run else []
    if case.startswith("-"):
        return shlex.join(["nofluke", "show", *options, "--", case, *named])
    rest = [*options, *named] if is_right_to_left(case) else [*named, *options]
    return shlex.join(["nofluke", "show", case, *rest])


def is_right_to_left(text: str) -> bool:
    return any(unicodedata.bidirectional(letter) in ("R", "AL") for letter in text)


def trial_name(study: CaseStudy, trial: Trial, run: Summary | None = None) -> str:
    """The name that `--trial` takes: "7", or "b2" on the base commit. Extra trials are numbered on
    from the planned ones."""
    if trial.on_base:
        # "reference" is the stored name of the base commit's planned trials.
        opening = (each.repeat for each in study.trials if each.phase == "reference")
        return f"b{trial.repeat + (0 if trial.phase == 'reference' else max(opening, default=0))}"
    planned = (run or study.run).cases[trial.case].planned
    return str(trial.repeat + (0 if trial.phase == "planned" else planned))


def trials_named(names: Sequence[str]) -> str:
    in_order = sorted(names, key=lambda name: (len(name), name))
    return f"{'trial' if len(names) == 1 else 'trials'} {listed(in_order)}"


def trial_facts(trial: Trial) -> list[str]:
    facts = ["extra, to check the case"] if "confirmation" in trial.phase else []
    if trial.replayed:
        how = "replayed, and then live" if trial.is_live else "replayed"
        facts.append(f"{how} (figures include the recorded ones)")
    facts += [_ENDINGS[trial.ended]] if trial.ended else []
    facts += [] if trial.score is None else [f"score {trial.score:.2f}"]
    facts += [] if trial.seconds is None else [f"{trial.seconds:,.2f} s"]
    if trial.input_tokens is not None or trial.output_tokens is not None:
        facts.append(f"{trial.input_tokens or 0:,} tokens in, {trial.output_tokens or 0:,} out")
    facts += [] if trial.cost_usd is None else [dollars(trial.cost_usd)]
    if trial.user_cost_usd:
        facts.append(f"of which {dollars(trial.user_cost_usd)} for the simulated user")
    for name, value in trial.metrics.items():
        is_second_score = name == "score" and trial.score is not None
        facts.append(f"{'reported_score' if is_second_score else name} {value:g}")
    if is_cut_off(trial.stop_reason, trial.output):
        facts.append(f"cut off ({trial.stop_reason})")
    elif is_refused(trial.stop_reason):
        facts.append(f"refused ({trial.stop_reason})")
    return facts


def group_text(study: CaseStudy, group: TrialGroup) -> str:
    """What a group's trials did, worded to follow their number, as in "3 x said nothing"."""
    example = group.trials[0].output or group.trials[0].message or ""
    text = example if group.likeness == "varied" else group.shared
    shared = _in_a_line(text, around=_where_it_differs(study, group, text))
    word = OUTCOME_WORDS[group.outcome]
    if group.likeness == "message":
        return f"{word}: {shared}" if shared else word
    if group.likeness == "phrase":
        return f'said "... {shared} ..."'
    if group.likeness == "varied":
        return f'{word} in different words, such as "{shared}"' if shared else word
    did = f'said "{shared}"' if shared else "said nothing"
    if group.likeness == "called":
        did = f"called {shared or 'no tool'}"
    return f"passed, and {did}" if group.outcome == "pass" else did


def _where_it_differs(study: CaseStudy, group: TrialGroup, text: str) -> int:
    """Where a long answer parts from the most similar one of the case's other groups."""
    if len(text) <= _IN_A_LINE or group.likeness == "message":
        return 0
    sides = (study.groups, study.base_groups, *(groups for _, groups in study.other_groups))
    others = {g.trials[0].output or "" for side in sides for g in side[:_MOST_GROUPS_TOLD_APART]}
    ours, *theirs = (" ".join(each.split()) for each in (text, *others))
    return max((shared_length(ours, each) for each in theirs if each != ours), default=0)


def group_reasons(group: TrialGroup) -> list[str]:
    """Why the group's first trial failed, unless `group_text` already says so."""
    trial = group.trials[0]
    if group.likeness == "message":
        return []
    reasons = [_check_text(check, trial) for check in trial.checks if check.outcome == "fail"]
    if not reasons and trial.message and trial.output is not None:
        reasons = [trial.message]
    return [_in_a_line(text, 400) for text in reasons]


def _check_text(check: CheckResult, trial: Trial) -> str:
    """What a check expected and got, leaving out a copy of the output, which is shown anyway."""
    got, output = check.got or "", trial.output or ""
    quotes = (output, json.dumps(output, ensure_ascii=False))
    is_output = bool(output) and any(got[:200] == quote[:200] for quote in quotes)
    parts = [f"expected {check.expected}"] if check.expected else []
    parts += [f"got {got}" if check.expected else got] if got and not is_output else []
    name = check.check + ("" if check.blocking else " (recorded only)")
    return f"{name}: {'; '.join(parts)}" if parts else name


def trial_parts(trial: Trial) -> list[tuple[str, str]]:
    """Everything in a trial but its steps, as labels and texts."""
    labels = {"fail": "Failed check", "error": "Check error", "pass": "Passed check"}
    checks = [c for c in trial.checks if c.outcome != "pass" or c.got]
    faults = [
        f"{a.fault} ({(a.decision or 'not retried').replace('_', ' ')}) {a.message or ''}".strip()
        for a in trial.attempts
        if a.fault
    ]
    parts = [
        ("Output", "(empty)" if trial.output == "" else trial.output),
        ("Refusal", trial.refusal),
        *((labels[check.outcome], _check_text(check, trial)) for check in checks),
        ("Why", trial.message),
        ("Transport faults", "\n".join(faults)),
    ]
    return [(label, text) for label, text in parts if text]


def step_label(step: Step) -> str:
    marks = {
        "failed": step.failed,
        "came with the input": step.given,
        "inside the agent": step.internal and not step.failed,
        f"cut off ({step.cut})": step.cut,
        f"{' and '.join(step.unseen)} not captured": step.unseen,
    }
    who = f"turn {step.turn}, {_speaker(step)}" if step.turn else step.kind
    return ", ".join([who, *(mark for mark, applies in marks.items() if applies)])


def _speaker(step: Step) -> str:
    return {"user": step.name or "user", "assistant": "agent"}.get(step.kind, step.kind)


def dialogue_lines(trial: Trial) -> Iterator[str]:
    """A conversation in brief: what the user and the agent said, and the tools in between."""
    for step in trial.steps:
        if step.turn and (step.is_said or step.kind in ("user", "tool")):
            yield f"{step.turn}. {_speaker(step)}: {_in_a_line(step_text(step), 400)}"
    if trial.ended:
        yield f"({_ENDINGS[trial.ended]})"


def step_text(step: Step | None) -> str:
    if step is None:
        return "(no further step)"
    if step.kind not in ("tool", "retrieval"):
        return step.text
    call = f"{step.name or ''}({as_text(step.arguments)})"
    return f"{call}\n→ {step.text}" if step.text else call


def divergence_text(divergence: Divergence, *, is_first: bool) -> str:
    numbers = " and ".join(map(str, dict.fromkeys((divergence.number, divergence.other_number))))
    turns = [step.turn for step in (divergence.step, divergence.other_step) if step and step.turn]
    when = f"in turn {min(turns)}, " if turns else ""
    return f"{'They' if is_first else 'Their tool calls'} part {when}at step {numbers}"


def contrast_titles(study: CaseStudy, contrast: Contrast) -> tuple[str, str]:
    if contrast.source == "same_replies":
        return "This change failed", f"On the same replies, {_base_name(study.run)} passed"
    other = contrast.other_run
    ours, theirs = (
        f"Trial {trial_name(study, trial, run)} {OUTCOME_WORDS[trial.outcome]}"
        + ("" if trial.score is None else f" with a score of {trial.score:.2f}")
        for trial, run in ((contrast.trial, None), (contrast.other, other and other.run))
    )
    if other or any(each.is_asked_for for each in study.others):
        ours += f" in {study.name}"
    if other:
        return ours, f"{theirs} in {other.name}"
    return ours, f"{theirs} on {_base_name(study.run)}" if contrast.source == "base" else theirs


def other_versions(study: CaseStudy) -> Iterator[tuple[str, list[TrialGroup], OtherRun | None]]:
    """A title and the groups for the base commit, and for each run that the user named."""
    if study.base_groups:
        yield f"On {_base_name(study.run)}", study.base_groups, None
    for other, groups in study.other_groups:
        if other.is_asked_for and groups:
            yield f"In {other.name}", groups, other


def _base_name(run: Summary) -> str:
    return f"the base commit {(run.against or '')[:7]}".strip()


def answers_title(contrast: Contrast) -> str:
    is_same_way = not contrast.divergences and shown_steps(contrast.trial)
    return "After the same steps, their answers" if is_same_way else "Their answers"


def answer_text(trial: Trial) -> str:
    calls = "\n".join(f"{call.name}({as_text(call.arguments)})" for call in trial.tool_calls)
    return trial.output or trial.refusal or trial.message or calls or "(no output)"


def checks_text(trial: Trial) -> str:
    """What a trial's checks found, such as the judge's reason."""
    told = (check for check in trial.checks if check.outcome != "pass" or check.got)
    return "\n".join(
        f"{OUTCOME_WORDS[c.outcome].capitalize()} {_check_text(c, trial)}" for c in told
    )


def question_of(asked: Any, most: int) -> str:
    """An input in one line: of a conversation, the last thing that the user said."""
    messages: Any = asked.get("messages") if isinstance(asked, dict) else asked
    if _is_conversation(messages):
        asked = next((m["content"] for m in reversed(messages) if m["role"] == "user"), asked)
    return "" if asked is None else _in_a_line(data_text(asked), most)


def asked_of(evidence: CaseEvidence) -> Any:
    """A case's input, with the script or the goal of its `user`."""
    if not isinstance(evidence.user, dict):
        return evidence.input
    return {"first turn": evidence.input, **evidence.user}


def data_text(value: Any) -> str:
    """An input or an expectation, with a line for each field or message."""
    if isinstance(value, dict) and value:
        return "\n".join(f"{key}: {_field_text(item)}" for key, item in value.items())
    if _is_conversation(value):
        return "\n".join(f"{each['role']}: {as_text(each['content'])}" for each in value)
    return as_text(value)


def _field_text(value: Any) -> str:
    if _is_conversation(value):
        return "".join(f"\n  {line}" for line in data_text(value).split("\n"))
    return "null" if value is None else as_text(value)


def _is_conversation(value: Any) -> bool:
    messages = value if isinstance(value, list) and value else [None]
    return all(isinstance(each, dict) and each.keys() == {"role", "content"} for each in messages)


def lacks(study: CaseStudy) -> Iterator[str]:
    """Notes on evidence that the run does not have, and why."""
    run, case = study.run, study.run.cases[study.evidence.case]
    if not study.trials and case.counts.total:
        yield (
            "Only this run's summary is here, and a summary holds no input or output. "
            "`nofluke history add FOLDER` takes in the whole run folder, as from a CI artifact."
        )
    elif not keeps_evidence(run):
        yield "This run kept no input, output or steps, since it set `evidence = false`."
    elif study.evidence.input is None and "evidence" not in run.config:
        yield "This run is from a nofluke that stored no inputs, expectations or steps."
    elif study.evidence.input is None:
        yield "No input was recorded for this case."
    has_no_output = study.trials and all(trial.output is None for trial in study.trials)
    if run.origin == "pytest" and keeps_evidence(run) and has_no_output:
        yield "The test recorded no output. Hand it over with `nofluke_context.record(output)`."
    if not study.trials and not case.counts.total:
        yield "No trial of this case was taken."


def tally_text(groups: Sequence[TrialGroup]) -> str:
    outcomes = Counter(group.outcome for group in groups for _ in group.trials)
    graded, errors = outcomes["pass"] + outcomes["fail"], outcomes["error"]
    parts = [f"passed {outcomes['pass']:,} of {counted(graded, 'trial')}"] if graded else []
    parts += [counted(errors, "error")] * bool(errors)
    replayed = sum(trial.replayed for group in groups for trial in group.trials)
    return ", ".join(filter(None, [*parts, replayed_mark(replayed, graded + errors)])) or "no trial"


def _in_a_line(text: str, most: int = _IN_A_LINE, around: int = 0) -> str:
    """The start and the end of a long text, or the part at `around` if that would be lost."""
    words = " ".join(text.split())
    if len(words) <= most:
        return words
    if most - 60 < around < len(words) - 25:
        at = words.find(" ", around - _BEFORE_DIFFERENCE, around) + 1 or around - _BEFORE_DIFFERENCE
        return f"... {words[at : at + most]}{' ...' * (at + most < len(words))}"
    start, end = words[: most - 45], words[-40:]
    start = start.rpartition(" ")[0] if " " in start[-15:] else start
    return f"{start} ... {end.partition(' ')[2] if ' ' in end[:15] else end}"
