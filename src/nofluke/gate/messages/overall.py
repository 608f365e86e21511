"""What a run's overall rate does and does not say."""

from nofluke.gate import causes
from nofluke.gate.messages.wording import Words, sentence, words
from nofluke.model.words import counted, percent


@words.register
def _only_measured(cause: causes.OnlyMeasured) -> Words:
    return Words(
        "This run only measured, so it was judged against nothing.",
        "For a verdict, use `nofluke run` without --measure.",
    )


@sentence.register
def _suite_gained(caution: causes.SuiteGained) -> str:
    chance = (
        "which is more than chance explains" if caution.is_clear else "though that could be chance"
    )
    return (
        f"The suite gained overall: from {percent(caution.before)} to {percent(caution.now)} on "
        f"the {counted(caution.compared, 'case')} with a baseline, {chance}. A gain on some cases "
        "does not excuse a failure on others."
    )
