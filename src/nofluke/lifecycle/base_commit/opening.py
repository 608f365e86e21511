"""Check a run's base commit out, for a way in whose base runs its own checkout whole."""

from contextlib import ExitStack

from nofluke.lifecycle.base_commit.checkout import Checkout, SharedInstallChanged, base_checkout
from nofluke.lifecycle.owner import RunOwner
from nofluke.model.errors import UsageError


def open_base(owner: RunOwner, stack: ExitStack) -> Checkout | None:
    """A commit that the user named must work. One that we chose gives way to the stored counts."""
    plan = owner.plan
    if plan.against is None or plan.base is None:
        return None
    try:
        base = stack.enter_context(base_checkout(plan.against, plan.policies.gate.base_setup))
    except UsageError as error:
        if plan.base.choice == "given" or isinstance(error, SharedInstallChanged):
            raise
        owner.without_base(error.problems[0].cause)
        return None
    owner.doubt(*base.doubts())
    return base
