"""Which files are text for a model."""

PROMPT_SUFFIXES = (".md", ".txt", ".j2", ".jinja", ".jinja2", ".prompt")


def holds_prompt(path: str) -> bool:
    """Among a target's files, as opposed to code and what builds it."""
    *folders, name = path.lower().split("/")
    builds = name.startswith(("requirements", "constraints", "cmakelists"))
    return name.endswith(PROMPT_SUFFIXES) and not builds and "requirements" not in folders
