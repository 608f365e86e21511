"""What one shard can already say about its whole run."""

from nofluke.gate.baseline.eligible import is_unfinished
from nofluke.gate.causes import OnlyAShard
from nofluke.gate.messages import reason_for
from nofluke.model.summary import EXIT_CODES, Reason, Summary


def reasons_for_shard(run: Summary, reasons: list[Reason]) -> list[Reason]:
    """A shard keeps only the reasons that the other shards cannot undo, and is never green."""
    if run.shard is None:
        return reasons
    certain = [r for r in reasons if r.rule in ("must_pass", "retry_budget") or r in run.flags]
    return [*certain, reason_for(OnlyAShard((), run.shard))]


def shard_exit_code(shard: Summary) -> int:
    """0 says only that the shard ran to its end and is stored, as with an import."""
    if any(reason.rule == "must_pass" for reason in shard.reasons):
        return EXIT_CODES["fail"]
    return EXIT_CODES["untrusted"] if is_unfinished(shard) or shard.retries.crossed else 0
