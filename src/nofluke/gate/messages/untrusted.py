"""Runs that lack the cases, trials or baseline to be judged."""

from nofluke.gate import causes
from nofluke.gate.messages.commands import accept_command
from nofluke.gate.messages.wording import Words, words
from nofluke.model.words import counted


@words.register
def _no_cases(cause: causes.NoCases) -> Words:
    return Words("There is no case.", "Check the cases and the filters.")


@words.register
def _all_quarantined(cause: causes.AllQuarantined) -> Words:
    return Words("Every case is in quarantine.", "Release a case, or add one.")


@words.register
def _no_baseline(cause: causes.NoBaseline) -> Words:
    # Accepting the whole run would swap the other cases' counts for its own few.
    accept = accept_command(cause.cases if cause.others_have_one else (), with_reason=False)
    return Words(
        f"{counted(len(cause.cases), 'case')} failed, and there is no earlier result or minimum "
        "pass rate to say whether that is usual.",
        "Check those cases, and commit the suite. The next change is judged against that commit."
        if cause.awaits_commit
        else f"If these rates are what you expect, run {accept} and commit the file. "
        "Or set min_pass_rate under [gate] (0 only measures).",
    )


@words.register
def _retry_budget_crossed(cause: causes.RetryBudgetCrossed) -> Words:
    return Words(
        f"So many requests failed to get an answer that the run needed more retries than its "
        f"budget of {cause.budget}. Those are not wrong answers.",
        "Check the provider's status and your rate limits, or send fewer requests at once.",
    )


@words.register
def _trials_missing(cause: causes.TrialsMissing) -> Words:
    return Words(f"{cause.missing:,} of {counted(cause.planned, 'planned trial')} did not run.")


@words.register
def _only_a_shard(cause: causes.OnlyAShard) -> Words:
    return Words(
        f"This is shard {cause.shard.index} of {cause.shard.count}, which has no verdict.",
        "Give every shard's run folder to `nofluke merge`.",
    )
