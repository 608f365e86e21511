import json

import pytest

from nofluke.commands.import_ import import_results


@pytest.fixture
def imported(project, monkeypatch):
    """Imports the given contents in-process, each as a file of its own, and gives the summary."""
    monkeypatch.chdir(project.path)

    def run(*contents, name="report", **options):
        texts = [json.dumps(c) if isinstance(c, dict) else c for c in contents]
        paths = [project.write(f"{number}-{name}", text) for number, text in enumerate(texts, 1)]
        return import_results(paths, **options).summary

    return run
