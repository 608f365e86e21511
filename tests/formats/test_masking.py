"""No stored or printed byte holds a planted secret. Each starts with LEAK, and ends with KAEL."""

import html
import json
import os
import re
from unittest import mock
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.suites import case, write_suite

from nofluke.formats import mask
from nofluke.formats.mask import excerpt, masked, masked_config

PLANTED = re.compile("LEAK|KAEL")
SPELLINGS = [
    str,
    repr,
    ascii,
    json.dumps,
    html.escape,
    quote,
    lambda text: json.dumps(json.dumps(text).replace("/", "\\/")),
    lambda text: repr(text.encode()),
    lambda text: f"{text[:9]}\n  {text[9:]}",
    lambda text: f"{text[:7]}...{text[-7:]}",
    lambda text: " ".join(text.split()),
]


@pytest.fixture(autouse=True)
def nothing_known(monkeypatch):
    monkeypatch.setattr(mask, "_KNOWN", mask._KnownSecrets())


@settings(max_examples=100)
@given(
    st.text("aZ9\"'\\/&<%+ \n\t\u00e9\U0001f511", max_size=12),
    st.sampled_from(SPELLINGS),
    st.integers(0, 80),
)
def test_no_spelling_or_cut_of_a_secret_is_left(middle, spell, most):
    secret = f"LEAK012{middle}345KAEL"
    text = f"before {spell(secret)} after"

    with (
        mock.patch.dict(os.environ, DB_PASSWORD=secret),
        mock.patch.object(mask, "_KNOWN", mask._KnownSecrets()),
    ):
        whole, cut = masked(text), masked(excerpt(text, most))

    assert (whole[:7], whole[-6:]) == ("before ", " after")
    assert not PLANTED.search(whole + cut)


@pytest.mark.parametrize(
    "config",
    [
        {"api_keys": ["other-0123456789", "LEAK0123KAEL"]},
        {"OPENAI_API_KEY_2": "LEAK0123KAEL"},
        {"API_KEYS": "other-0123456789,LEAK0123KAEL"},
        {"PGPASSWORD": "LEAK0123KAEL"},
        {"db": "Server=x;Password=LEAK0123KAEL;Pooling=true"},
        {"db": "host=x password='LEAK0123KAEL'"},
        {"db": "postgres://user:LEAK0123KAEL@db/x"},
        {"url": "https://example.test/v1?api_key=LEAK0123KAEL&n=1"},
        {"command": ["agent", "--api-key", "LEAK0123KAEL"]},
        {"account": json.dumps({"type": "service", "private_key": "a\nLEAK0123KAEL\nb"})},
        {"authorization": "Bearer LEAK0123KAEL"},
    ],
    ids=str,
)
def test_a_secret_inside_a_setting_is_masked_there_and_when_it_comes_alone(config):
    assert not PLANTED.search(json.dumps(masked_config({"settings": config})))
    assert masked("said LEAK0123KAEL.") == "said ***."


@pytest.mark.parametrize(
    "found",
    [
        '{"apiKey": "LEAK0123456789KAEL"}',
        "x-api-key: LEAK0123456789KAEL",
        "AWS_SECRET_ACCESS_KEY=LEAK0123456789KAEL",
        "Authorization: Basic LEAK0123456789KAEL",
        "Server=db;Password=LEAKKAEL;",
        "-----BEGIN PRIVATE KEY-----\nLEAK0123456789KAEL\n-----END PRIVATE KEY-----",
        {"arguments": {"client_secret": "LEAK0123456789KAEL"}},
    ],
    ids=range(7),
)
def test_a_secret_from_another_machine_is_known_by_what_stands_beside_it(found):
    assert not PLANTED.search(json.dumps(masked(found)))


def test_ordinary_text_and_settings_are_left_alone(monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "correct horse elephant")
    config = {"sort_keys": ["created_at"], "max_tokens": 100, "api_key_env": "MY_OWN_VARIABLE"}
    text = "Use Bearer authentication: login(password=password), by created_at, you elephant..."

    assert masked_config({"settings": config}) == {"settings": config}
    assert masked(text) == text
    masked_config({"sort_key": "created_at"})
    assert mask.without_known_secrets("test_sort[created_at]") == "test_sort[created_at]"


AGENT = """
    import os, nofluke
    def answer(how):
        key = os.environ["MY_API_KEY"]
        if how == "late":
            os.environ["LATE_TOKEN"] = "LEAK" + "late0123" + "KAEL"
            return os.environ["LATE_TOKEN"]
        if how == "dotenv":
            return open(".env").read().partition("=")[2]
        if how == "raises":
            raise RuntimeError("x" * 1990 + key)
        if how == "steps":
            call = {"name": "login", "arguments": {key: [key]}}
            steps = ["x" * 9990 + key]
            return nofluke.Reply(f"<think>{key}</think>", tool_calls=[call], steps=steps)
        return {"filler": "x" * int(how), "key": key, "more": "x" * 100_000}
"""


def test_a_run_an_import_and_their_reports_hold_no_secret(project):
    key = 'LEAK"01\n23456789KAEL'
    hows = ["late", "dotenv", "raises", "steps", "970", "49970"]
    cases = [case(how, how, {"equals": f"not {key}"}) for how in hows]
    write_suite(
        project, cases, AGENT, top="repeats = 1", tables='[settings]\nkeys = ["LEAK0123456789KAEL"]'
    )
    project.write(".env", "FILE_SECRET='LEAKfile0123KAEL'\n")
    failure = f"<failure message={json.dumps(html.escape(key).replace(chr(10), '&#10;'))}/>"
    project.write(
        "j.xml", f'<testsuite><testcase name="LEAKfile0123KAEL">{failure}</testcase></testsuite>'
    )
    env = {"MY_API_KEY": key, "GITHUB_STEP_SUMMARY": str(project.path / "out/step.md")}

    printed = [
        project.nofluke("run", "--out", "out/run", env=env),
        project.nofluke("import", "j.xml", "--out", "out/import", env=env),
    ]

    files = [path for top in ("out", ".nofluke") for path in (project.path / top).rglob("*.*")]
    stored = {str(path): path.read_text(errors="replace") for path in files if path.is_file()}
    everything = stored | {done.text[:20]: done.text for done in printed}
    assert [name for name, text in everything.items() if PLANTED.search(text)] == []
    assert stored[str(project.path / "out/run/trials.jsonl")].count("***") >= len(hows)


def test_a_secret_that_only_the_runs_own_process_knows_is_masked_in_a_workers_trials(project):
    """The second suite's first worker is a fork. It dies, and the next is a new interpreter."""
    agent = """
        import os
        def answer(how):
            return os._exit(1) if how == "dies" else "LEAK" + "first0123" + "KAEL"
        def world(context):
            yield
            raise RuntimeError(answer("tear-down"))
    """
    settings = '[settings]\napi_key = "LEAKfirst0123KAEL"'
    write_suite(project, [case("a", "a")], top="repeats = 1", tables=settings, at="first/")
    cases = [case(how, how) for how in ("before", "dies", "later")]
    top = 'repeats = 1\nconcurrency = 1\nfixture = "agent:world"'
    write_suite(project, cases, agent, top=top, at="second/")

    done = project.nofluke("run", ".")

    stored = "".join(path.read_text() for path in project.path.rglob("trials.jsonl"))
    assert not PLANTED.search(stored + done.text)
    assert (stored.count('"output":"***"'), stored.count("RuntimeError: ***")) == (2, 2)


def test_a_secret_in_an_executed_command_or_a_label_is_not_stored(project):
    secret = "planted0123456789abc"
    project.write(".env", f"SERVICE_API_KEY={secret}\n")
    project.write("results.csv", "case,trial,passed\na,1,1\n")
    command = ("sh", "-c", "cp results.csv out.csv", secret)

    done = project.nofluke(
        "exec", "--repeats", "1", "--label", secret, "--report", "out.csv", "--json", "--", *command
    )

    assert (done.json["config"]["settings"]["command"][-1], done.json["label"]) == ("***", "***")
    assert secret not in done.out + done.err


def test_a_secret_that_is_both_escaped_and_cut_leaves_no_piece(monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", secret := 'Qx7\\w"uo<te>\\pa ss9')

    for written in (repr(secret), json.dumps(secret)):
        assert masked(f"{written[1:12]}...{written[-13:-1]}") == "***...***"
