import json
import shutil
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

import nofluke

REPOSITORY = Path(__file__).parents[3]
EVALS = REPOSITORY / "evals" / "flaky-test-triage"
SKILL = REPOSITORY / "skills" / "flaky-test-triage" / "SKILL.md"


def test_the_ten_cases_pass_on_the_real_code(project):
    done = project.nofluke("run", EVALS)

    assert done.code == 0, done.text
    summaries = [json.loads(path.read_text()) for path in project.path.rglob("summary.json")]
    cases = [case for summary in summaries for case in summary["cases"].values()]
    assert [(case["passes"], case["failures"]) for case in cases] == [(1, 0)] * 10


@pytest.mark.parametrize(
    ("rule", "broken_rule", "failing"),
    [
        ("BROKEN_RATE = 0.70", "BROKEN_RATE = 0.95", ["never-recovered"]),
        (
            "failure_rate < threshold",
            "failure_rate > threshold",
            ["all-recovered", "some-recovered", "under-threshold"],
        ),
    ],
)
def test_the_cases_fail_when_a_rule_is_broken(project, tmp_path, rule, broken_rule, failing):
    package = shutil.copytree(Path(nofluke.__file__).parent, tmp_path / "broken" / "nofluke")
    rules = package / "audit" / "triage" / "audit.py"
    assert rule in rules.read_text()
    rules.write_text(rules.read_text().replace(rule, broken_rule) + "\n")

    env = {"PYTHONPATH": str(package.parent)}
    done = project.nofluke("run", EVALS / "step-classify", "--json", env=env)

    assert done.code == 1
    assert sorted(name for name, case in done.json["cases"].items() if case["failures"]) == failing


@pytest.mark.parametrize(("classification", "code"), [("CLEAN", 0), ("FLAKY", 1)])
def test_one_setting_grades_a_model_that_is_given_the_skill(project, classification, code):
    answer = json.dumps({"classification": classification, "failure_rate": 0.017})
    case = EVALS / "step-classify" / "cases" / "under-threshold"

    with chat_server(f"```json\n{answer}\n```") as (url, requests):
        env = {"OPENAI_BASE_URL": url}
        done = project.nofluke("run", case, "--set", "model=small", "--json", env=env)

    assert (done.code, list(done.json["cases"])) == (code, ["under-threshold"])
    (request,) = requests
    system, user = (message["content"] for message in request["messages"])
    assert (request["model"], json.loads(user)["successes"]) == ("small", 59)
    assert system.startswith(SKILL.read_text())


@contextmanager
def chat_server(answer):
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"choices": [{"message": {"content": answer}}]}).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1", requests
        finally:
            server.shutdown()
