"""Forwards."""

from nofluke.trial.assembly import (  # noqa: F401
    chat_target,
    check_prompts,
    load_graders,
    load_target,
    purity_of,
    suite_pipeline,
)
