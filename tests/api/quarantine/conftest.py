import time

import pytest

DAY, LONGEST_TEST = 86_400, 60


@pytest.fixture(autouse=True)
def in_project(project, monkeypatch):
    monkeypatch.chdir(project.path)


@pytest.fixture(autouse=True)
def within_one_day():
    """A test and the commands that it starts must agree on today's date, in UTC."""
    if (until_midnight := DAY - time.time() % DAY) < LONGEST_TEST:
        time.sleep(until_midnight + 0.1)
