"""The manual's links lead somewhere, and it explains every way for a job to be red."""

import re
from pathlib import Path
from typing import get_args

from nofluke.model.summary import Rule

REPOSITORY = Path(__file__).parent.parent
MANUAL = sorted(REPOSITORY.glob("docs/*.md"))
README = REPOSITORY / "README.md"


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        yield page.parent / (path or page.name), anchor


def test_every_relative_link_and_anchor_resolves():
    broken = [
        f"{page.name}: {target.name}#{anchor}"
        for page in (README, REPOSITORY / "CONTRIBUTING.md", *MANUAL)
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]

    assert broken == []


def test_the_readme_links_to_every_page():
    assert set(MANUAL) - {target for target, _ in links(README)} == set()


def test_every_rule_and_other_red_exit_code_has_an_entry():
    assert {*get_args(Rule), "exit-2", "exit-4"} - anchors(REPOSITORY / "docs/red.md") == set()
