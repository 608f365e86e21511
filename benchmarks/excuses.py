"""What becomes of a pull request when a case, or the whole suite, falls on its base commit too.

python -m benchmarks.excuses [--runs 1000] [--only TEXT]

With replay, the pull request makes a harmless edit to every prompt, so that every case runs live.
"""

import sys

from benchmarks.base_gate import STEADY, each_depth, parsed_options, print_by_depth
from benchmarks.regression_gate import at_least
from benchmarks.replay_simulation import AGENTS, ReplayProject
from benchmarks.simulation import Project, Truth

DEPTHS = (5, 20, 60)
ONE_FELL = AGENTS | {STEADY: AGENTS[STEADY]._replace(rate=0.3)}
ALL_FELL = {name: agent._replace(rate=agent.rate - 0.1) for name, agent in AGENTS.items()}


def with_prompt(agents, prompt):
    return {name: agent._replace(prompt=prompt) for name, agent in agents.items()}


def outcome_of(run):
    is_green = run.verdict == "pass"
    return {"green": is_green, "not green": not is_green, "calls": run.trials / len(run.cases)}


def without_replay(agents):
    suite = {name: Truth(agent.rate) for name, agent in agents.items()}
    return lambda seed, criteria: outcome_of(
        Project(seed).run(suite, 3, on_base=suite, criteria=criteria, pull_request=1)
    )


def with_replay(agents, *, reaches_the_base):
    """A change that reaches the base, as a model named in a variable does, alters its requests."""
    edited = with_prompt(agents, 1)

    def play(seed, criteria):
        project = ReplayProject(seed)
        project.record(AGENTS, 5)
        on_base = edited if reaches_the_base else agents
        return outcome_of(project.replay(edited, on_base, criteria=criteria, pull_request=1))

    return play


def row(title, simulate, figure, least):
    target = at_least(figure, {5: 0, 20: 0, 60: least})
    return each_depth(title, simulate, target, depths=DEPTHS)


ROWS = [
    each
    for what, agents, least in (
        ("One case 99% to 30%", ONE_FELL, 0.9),
        ("All down 10 points", ALL_FELL, 0.95),
    )
    for each in (
        row(f"{what}, by the change, no replay", without_replay(agents), "not green", least),
        row(
            f"{what}, by the change", with_replay(agents, reaches_the_base=True), "not green", least
        ),
        row(f"{what}, by the provider", with_replay(agents, reaches_the_base=False), "green", 0.95),
    )
]


def main():
    lines = print_by_depth(ROWS, DEPTHS, parsed_options(__doc__, has_teams=False))
    return int(any("MISSED" in line for line in lines))


if __name__ == "__main__":
    sys.exit(main())
