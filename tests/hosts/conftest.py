import pytest
from support.github_jobs import Team


@pytest.fixture
def team(project):
    return Team(project)
