"""Which of a target's files are prompts."""

PROMPT_SUFFIXES = (".md", ".txt", ".j2", ".jinja", ".jinja2", ".prompt")


def holds_prompt(path: str) -> bool:
    """Whether a file is text for a model, rather than code or a build file."""
    *folders, name = path.lower().split("/")
    builds = name.startswith(("requirements", "constraints", "cmakelists"))
    return name.endswith(PROMPT_SUFFIXES) and not builds and "requirements" not in folders
