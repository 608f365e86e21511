"""action.yml's shell steps, run as the runner would, and the workflows that use it."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
import zipfile
from contextlib import chdir
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from conftest import REPOSITORY, Project
from support.chat_server import ChatServer
from support.comment_server import TOKEN, serving
from support.github_jobs import outputs_in
from support.suites import case, chat, write_suite
from support.tools import need

import nofluke
from nofluke.audit.lint.project import lint
from nofluke.commands.init.ci import write_ci_files
from nofluke.hosts.workflows import InstallSource, installed_source, named_source

ACTION = yaml.safe_load((REPOSITORY / "action.yml").read_text())
INSTALL, *STEPS = ACTION["runs"]["steps"]
RUN_FACTS = ("run_id", "run_attempt")
BASH = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c"]

# It fails once, and then says that it is under way and never ends.
STUCK = """
import threading
from pathlib import Path


def answer(text):
    if text == "ok":
        Path("under-way").touch()
        threading.Event().wait()
    return text
"""


def shell(step, folder, env):
    command = [*BASH, step["run"]]
    return subprocess.run(command, cwd=folder, env=os.environ | env, capture_output=True, text=True)


def use_cache(caches, job, action, given):
    """GitHub's cache: a job reads its own ref's entries and then main's, the newest first."""
    ref, folder = job.env["GITHUB_REF"], job.path / given["path"]
    if "/save@" in action:
        assert (ref, given["path"], given["key"]) not in caches
        kept = shutil.copytree(folder, job.path.with_name(f"cache-{len(caches)}"))
        caches[ref, given["path"], given["key"]] = kept
        return
    for scope, start in product([ref, "refs/heads/main"], given["restore-keys"].split()):
        for (saved_on, path, key), kept in reversed(caches.items()):
            if (saved_on, path) == (scope, given["path"]) and key.startswith(start):
                shutil.copytree(kept, folder, dirs_exist_ok=True)
                return


def run_action(job, workspace=None, *, caches=None, matrix="linux", skip=(), **inputs):
    """Every step after the install, except those to `skip`. The upload is only noted."""
    inputs = {name: about["default"] for name, about in ACTION["inputs"].items()} | inputs
    known, failed = {f"inputs.{name}": value for name, value in inputs.items()}, []

    def filled(text):
        return re.sub(r"\$\{\{ (\S+) \}\}", lambda found: known.get(found[1], ""), text)

    known |= {f"github.{name}": job.env[f"GITHUB_{name.upper()}"] for name in RUN_FACTS}
    known |= {"toJSON(matrix)": json.dumps({"os": matrix}, indent=2)}
    known |= {"github.action_path": str(REPOSITORY)}

    def holds(term):
        name, operator, value = term.split()
        return (known.get(name, "") == value.strip("'")) == (operator == "==")

    for number, step in enumerate(STEPS):
        terms = step["if"].split(" && ") if "if" in step else []
        if (failed and "always()" not in terms) or not all(map(holds, {*terms} - {"always()"})):
            continue
        if step["name"].startswith(skip):
            continue
        if step.get("uses", "").startswith("actions/cache/"):
            assert caches is not None, "a project without replay has no use for the cache"
            use_cache(caches, job, step["uses"], {k: filled(v) for k, v in step["with"].items()})
            continue
        if "uses" in step:
            known |= {f"uploaded.{key}": filled(text) for key, text in step["with"].items()}
            known["steps.upload.outputs.artifact-url"] = "http://127.0.0.1:9/artifact"
            continue
        output = job.path.with_name(f"output-{number}")
        output.write_text("")
        env = job.env | {name: filled(text) for name, text in step.get("env", {}).items()}
        done = shell(step, workspace or job.path, env | {"GITHUB_OUTPUT": str(output)})
        print(step["name"], done.stdout, done.stderr)  # shown if the test fails
        failed += [step["name"]] if done.returncode else []
        known[f"steps.{step.get('id')}.outcome"] = "failure" if done.returncode else "success"
        known |= {f"steps.{step.get('id')}.outputs.{k}": v for k, v in outputs_in(output).items()}
    outputs = {name: filled(about["value"]) for name, about in ACTION["outputs"].items()}
    return SimpleNamespace(failed=failed, outputs=outputs, known=known)


def example_with(word):
    manual = (REPOSITORY / "docs" / "ci.md").read_text("utf-8")
    (found,) = [
        text for text in re.findall(r"```yaml\n(.*?)```", manual, re.DOTALL) if word in text
    ]
    return found


def workflow_in(folder, name="nofluke.yml"):
    return yaml.safe_load((folder / ".github/workflows" / name).read_text())


def workflow_steps(folder, name="nofluke.yml", job="evals"):
    return workflow_in(folder, name)["jobs"][job]["steps"]


def test_a_red_job_retries_only_its_set_up_and_still_saves_and_reports(team):
    cases = [case("good"), case("bad", "no", must_pass=True)]
    write_suite(team.laptop, cases, at="my evals/")
    team.laptop.write("nofluke.toml", "[retry]\ndelay = 0")
    team.merge()
    job = team.job()

    done = run_action(job, path="my evals", setup="echo >> tries\ntest $(wc -l < tries) = 2")

    assert done.failed == ["Run evals"]
    assert (done.outputs["verdict"], done.outputs["pass_rate"]) == ("fail", "0.5")
    assert (job.path / "tries").read_text() == "\n\n"
    run_id, uploaded = done.outputs["run_id"], Path(done.known["uploaded.path"])
    assert [name[-len(run_id) - 5 : -5] for name in team.shared_files()] == [run_id]
    assert done.known["uploaded.name"] == f"nofluke-attempt-1-{run_id}"
    assert "FAIL" in (uploaded / f"{run_id}.html").read_text("utf-8")
    assert (uploaded / run_id / "trials.jsonl").is_file()
    assert job.step_summary.endswith("[Download the HTML report](http://127.0.0.1:9/artifact)\n")

    with chdir(team.laptop.path):
        write_ci_files("github", Path("my evals"), "team/nofluke@v1")
    weekly = team.job()
    team.refuse_pushes()
    digest = workflow_steps(team.laptop.path, "nofluke-weekly.yml", "digest")[-1]
    done = run_action(weekly, **digest["with"])
    assert done.failed == []
    assert "my evals" in weekly.step_summary
    assert "uploaded.name" not in done.known


def test_each_job_gets_its_own_branchs_recordings_or_else_mains_newest(team):
    team.laptop.write("nofluke.toml", "[replay]\nenabled = true")
    team.merge()
    job, caches, numbers = team.job(), {}, iter(range(99))
    command = 'mkdir -p .nofluke/replay; echo "$GITHUB_RUN_ID" >> .nofluke/replay/runs; false'

    def runs_seen(ref="refs/heads/main", event="push", **options):
        shutil.rmtree(job.path / ".nofluke", ignore_errors=True)
        job.env |= {"GITHUB_REF": ref, "GITHUB_EVENT_NAME": event}
        job.env["GITHUB_RUN_ID"] = str(next(numbers))
        options = {"command": command, "skip": ("Join", "Pull"), **options}
        assert run_action(job, caches=caches, **options).failed == ["Run evals"]
        return "".join((job.path / ".nofluke/replay/runs").read_text().split())

    assert runs_seen() == "0"
    assert runs_seen(matrix="macos") + runs_seen(command=f": other; {command}") == "12"
    assert runs_seen("refs/pull/7/merge", "pull_request") == "03"
    assert runs_seen(event="schedule") == "04"
    assert runs_seen(event="pull_request_target") == "045"
    assert runs_seen("refs/pull/7/merge", "pull_request") == "036"
    assert runs_seen("refs/pull/8/merge", "pull_request") == "047"
    assert job.git("status", "--porcelain") == ""


def test_a_pull_request_replays_what_main_recorded_which_goes_nowhere_but_the_cache(team):
    tables = '[gate]\nagainst = "auto"\n[replay]\nenabled = true'
    caches, skip = {}, ("Join", "Comment")
    with ChatServer(lambda request: "ok, in private") as server:
        write_suite(team.laptop, [case("a")], target=chat(server), tables=tables)
        team.merge()
        on_main = run_action(team.job(), caches=caches, skip=skip)
        server.requests.clear()
        job = team.job(team.open_pull_request(7, {"README.md": "A typo"}))
        done = run_action(job, caches=caches, skip=skip, upload="false")

    assert (on_main.failed, done.failed, len(server.requests)) == ([], [], 1)
    (recording,) = (job.path / ".nofluke/replay").glob("*/*.json")
    assert b'"exchanges"' in recording.read_bytes()
    uploaded = [path for path in Path(on_main.known["uploaded.path"]).rglob("*") if path.is_file()]
    assert uploaded and not any(b'"exchanges"' in path.read_bytes() for path in uploaded)
    history = team.remote.git("log", "--patch", "nofluke-history")
    assert '"replay"' in history and "exchanges" not in history and "in private" not in history


def test_the_weekly_job_is_the_usual_one_and_only_a_pull_requests_job_is_cancelled(here):
    write_ci_files("github", Path(), "t/n@v1")
    usual, weekly = (workflow_in(here.path, f"nofluke{end}.yml") for end in ("", "-weekly"))
    assert weekly["jobs"]["evals"] == usual["jobs"]["evals"]
    assert weekly["permissions"]["contents"] == "write"
    assert usual["concurrency"]["cancel-in-progress"]
    assert "pull_request.number || github.run_id" in usual["concurrency"]["group"]


def test_a_command_cannot_lose_its_history_its_trials_or_its_red_verdict(team):
    write_suite(team.laptop, [case("bad", "no", must_pass=True)], at="evals/")
    team.merge()

    done = run_action(team.job(), command="cd evals && nofluke run --out elsewhere || true")

    assert done.failed == ["Hold the job to the verdict"]
    assert len(team.shared_files()) == 1
    assert (Path(done.known["uploaded.path"]) / done.outputs["run_id"] / "trials.jsonl").is_file()


def test_a_checkout_in_a_folder_and_of_another_owner_is_judged_and_commented_on(team):
    write_suite(
        team.laptop, [case("good"), case("other")], at="evals/", top='gate.against = "auto"'
    )
    base = team.merge()
    agent = "def answer(text):\n    return 'no'"
    job = team.job(team.open_pull_request(7, {"evals/agent.py": agent}))
    if os.geteuid() == 0:
        subprocess.run(["chown", "-R", "1001", job.path], check=True)
        assert "safe.directory" in job.nofluke("history", "pull").err

    with serving("github") as server:
        job.env |= {"GITHUB_API_URL": server.url, "GITHUB_REPOSITORY": "acme/app"}
        job.env |= {"GITHUB_WORKFLOW": "Evals", "GITHUB_JOB": "evals"}
        done = run_action(job, job.path.parent, path="work/evals", token=TOKEN, upload="false")

    assert (done.failed, done.outputs["verdict"]) == (["Run evals"], "fail")
    assert len(team.shared_files()) == 1
    (body,) = server.ours
    assert f"compared with commit {base[:8]}" in body and "Evals / evals os: linux" in body
    assert "`nofluke run evals --case" in body


def test_the_evals_run_in_the_environment_that_uv_made(project):
    project.write("uv.lock", "")
    subprocess.run(
        [sys.executable, "-m", "venv", "--without-pip", project.path / ".venv"], check=True
    )
    offline = {"NO_INDEX": "1", "NO_DEPS": "1"}
    env = {f"PIP_{name}": value for name, value in offline.items()}
    wheel = project.path / "stand_in-1-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as files:
        files.writestr("stand_in.py", "import sys\ndef main(): print(sys.prefix)")
        for name, text in {
            "METADATA": "Metadata-Version: 2.1\nName: stand-in\nVersion: 1",
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true",
            "entry_points.txt": "[console_scripts]\nnofluke = stand_in:main",
            "RECORD": "",
        }.items():
            files.writestr(f"stand_in-1.dist-info/{name}", text)
    join, evals = (step for step in STEPS if step.get("id") in ("join", "evals"))
    env |= {"FOLDER": ".", "SOURCE": str(wheel), "GITHUB_OUTPUT": "output"}

    assert shell(join, project.path, env).returncode == 0
    done = shell(evals, project.path, {"BIN": outputs_in(project.path / "output")["bin"]})
    assert done.stdout.strip() == str(project.path / ".venv")


def test_an_environment_laid_out_as_on_windows_is_joined_too(project):
    for name in (
        "uv.lock",
        ".venv/pyvenv.cfg",
        ".venv/Scripts/python.exe",
        ".venv/Scripts/nofluke.exe",
    ):
        project.write(name, "").chmod(0o755)
    (join,) = (step for step in STEPS if step.get("id") == "join")
    assert shell(join, project.path, {"FOLDER": ".", "GITHUB_OUTPUT": "output"}).returncode == 0
    assert outputs_in(project.path / "output") == {"bin": str(project.path / ".venv/Scripts")}


def test_other_actions_are_pinned_and_telling_of_a_verdict_cannot_change_it(workflows):
    steps = [*STEPS, *workflow_steps(workflows, "0-nofluke.yml")]
    used = [step["uses"] for step in steps if step.get("uses", "").startswith("actions/")]
    assert [bool(re.search("@[0-9a-f]{40}$", name)) for name in used] == [True] * 6
    forgiven = [step["name"].split()[0] for step in STEPS if step.get("continue-on-error")]
    assert forgiven == ["Restore", "Restore", "Save", "Comment", "Write", "Upload"]


def test_a_cancelled_job_stores_the_failures_that_it_saw(project):
    cases = [case("bad", "no", must_pass=True), case("slow")]
    write_suite(project, cases, STUCK, top="concurrency = 1")
    (step,) = [step for step in STEPS if step.get("id") == "evals"]
    env = os.environ | {"COMMAND": "nofluke run | cat\necho never"}
    command = [*BASH, step["run"]]
    with subprocess.Popen(command, cwd=project.path, env=env, stderr=subprocess.PIPE) as entry:
        while entry.poll() is None and not (project.path / "under-way").exists():
            time.sleep(0.02)
        entry.send_signal(signal.SIGTERM)  # as the runner does: to the step's own shell alone
        entry.communicate(timeout=120)
    (summary,) = project.path.glob(".nofluke/runs/*/summary.json")
    assert entry.returncode != 0
    assert json.loads(summary.read_bytes())["cases"]["bad"]["failures"] == 1


def test_the_install_step_installs_the_actions_own_checkout(tmp_path):
    offline = {"NO_INDEX": "1", "NO_DEPS": "1", "NO_BUILD_ISOLATION": "0", "COMPILE": "0"}
    env = {f"PIP_{name}": value for name, value in offline.items()}
    done = shell(INSTALL, tmp_path, env | {"PIP_TARGET": "site", "SOURCE": str(REPOSITORY)})
    assert done.returncode == 0, done.stderr
    assert INSTALL["env"] == {"SOURCE": "${{ github.action_path }}"}
    assert (tmp_path / "site/nofluke/templates/report/report.js").is_file()
    assert (tmp_path / "site/nofluke/templates/github/nofluke.yml.jinja").is_file()


def test_an_empty_project_gets_a_suite_and_a_workflow_that_fetches_the_action(project, tmp_path):
    mirror = Project(tmp_path / "mirror")
    mirror.write("action.yml", "name: nofluke")
    commit = mirror.commit()
    project.git("init", "-b", "trunk")
    project.commit()
    source = f"git+{mirror.path.as_uri()}@{commit}"

    assert project.nofluke("init", "--github", "--source", source).code == 0

    *_, fetch, use = workflow_steps(project.path)
    assert shell(fetch, project.path, fetch["env"]).returncode == 0
    assert (project.path / use["uses"] / "action.yml").is_file()
    assert "- trunk" in (project.path / ".github/workflows/nofluke.yml").read_text()
    with chdir(project.path):
        assert nofluke.run(use["with"]["path"]).verdict == "pass"
        with pytest.raises(nofluke.UsageError, match="already exists"):
            write_ci_files("github", Path(), source)


def test_an_unknown_source_is_said_now_and_again_by_the_job(project, monkeypatch):
    monkeypatch.setattr("nofluke.commands.init.ci.installed_source", lambda root: InstallSource())
    project.write("pyproject.toml", "[project]\nname = 'app'\n[tool.nofluke]\nrepeats = 2")
    with chdir(project.path):
        written, said = write_ci_files("github", Path(), None)
    assert (len(written), "NOFLUKE_SOURCE" in said) == (2, True)
    *_, fetch, use = workflow_steps(project.path)
    assert "Set the repository variable" in shell(fetch, project.path, {"SOURCE": ""}).stderr
    assert use["with"]["command"] == "pytest --nofluke"
    assert use["with"]["setup"] == "python -m pip install pytest -e ."


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("team/nofluke@v1", InstallSource("team/nofluke@v1")),
        ("git+https://github.com/team/nofluke.git@a/b", InstallSource("team/nofluke@a/b")),
        ("git@github.com:team/nofluke.git@v1", InstallSource("team/nofluke@v1")),
        ("team/nofluke", InstallSource(None, "https://github.com/team/nofluke")),
        ("https://me:token@git.example/n.git", InstallSource(None, "https://git.example/n.git")),
        (
            "ssh://git@git.example/n.git@v1",
            InstallSource(None, "ssh://git@git.example/n.git", "v1"),
        ),
        ("vendor/nofluke", InstallSource("./vendor/nofluke")),
    ],
)
def test_sources(project, text, expected):
    project.write("vendor/nofluke/action.yml", "")
    with chdir(project.path):
        assert named_source(text, project.path) == expected
        with pytest.raises(nofluke.UsageError, match="--source"):
            named_source("nofluke", project.path)


def test_the_source_is_read_from_the_installers_record(project, tmp_path, monkeypatch):
    def source(record):
        found = SimpleNamespace(read_text=lambda name: record and json.dumps(record))
        monkeypatch.setattr("importlib.metadata.distribution", lambda name: found)
        return installed_source(project.path)

    clone = Project(tmp_path / "clone")
    clone.write("action.yml", "")
    clone.commit()
    from_git = {"url": "https://github.com/t/n", "vcs_info": {"vcs": "git", "commit_id": "abc"}}
    assert source(from_git) == InstallSource("t/n@abc")
    assert source(None) == source({"url": clone.path.as_uri()}) == InstallSource()
    clone.git("remote", "add", "origin", "https://git.example/n.git")
    assert source({"url": clone.path.as_uri()}) == InstallSource(None, "https://git.example/n.git")


@pytest.fixture
def workflows(project, monkeypatch):
    """Each form that `init` writes, the action's own steps, and the manual's shards."""
    monkeypatch.setattr("nofluke.commands.init.ci.installed_source", lambda root: InstallSource())
    monkeypatch.chdir(project.path)
    project.git("init")
    project.write("requirements.txt", "")
    project.write("vendor/nofluke/action.yml", (REPOSITORY / "action.yml").read_text())
    for number, source in enumerate([None, "t/n@v1", "https://git.example/n", "vendor/nofluke"]):
        for path in write_ci_files("github", Path(), source)[0][-2:]:
            path.rename(path.with_name(f"{number}-{path.name}"))
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    job = {"runs-on": "ubuntu-latest", "steps": ACTION["runs"]["steps"]}
    inlined = {"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"action": job}}
    project.write(".github/workflows/inlined.yml", yaml.safe_dump(inlined))
    project.write(".github/workflows/sharded.yml", "on: push\n" + example_with("--shard"))
    return project.path


def test_actionlint_and_shellcheck_pass(workflows):
    command = [need("actionlint"), "-shellcheck", need("shellcheck"), "-verbose"]
    done = subprocess.run(command, cwd=workflows, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert "Found 0 errors in 10 files" in done.stderr


def test_our_own_lint_passes(workflows):
    found = lint([workflows])
    assert (found.files, list(found.findings)) == (11, [])


def test_the_gitlab_job_saves_comments_on_and_reports_a_red_run(team):
    write_suite(team.laptop, [case("bad", "no", must_pass=True)])
    mine = team.laptop.write(".gitlab-ci.yml", "mine: {}")
    with chdir(team.laptop.path):
        (file,), said = write_ci_files("gitlab", Path(), "git@git.example:t/n.git@v1")
    assert mine.read_text() == "mine: {}"
    assert "local: .gitlab/nofluke.yml" in said and "must not be protected" in said
    (written,) = yaml.safe_load(file.read_text()).values()
    assert (written["stage"], written["needs"]) == (".post", [])
    assert "git+ssh://git@git.example/t/n.git@v1" in written["before_script"][0]
    commit, job = team.merge(), team.job()

    with serving("gitlab") as server:
        env = server.variables(head=commit) | {"NOFLUKE_PUSH_URL": team.remote.path.as_uri()}
        ran = shell({"run": "\n".join(written["script"])}, job.path, env)
        after = shell({"run": "\n".join(written["after_script"])}, job.path, env)

    assert (ran.returncode, after.returncode) == (1, 0), after.stderr
    assert len(team.shared_files()) == len(server.ours) == 1
    assert (job.path / written["artifacts"]["reports"]["junit"]).is_file()
    assert (job.path / written["cache"]["paths"][0]).is_dir()  # or GitLab would warn
    assert ".nofluke" not in job.git("status", "--porcelain")


def test_a_new_gitlab_pipeline_takes_later_jobs_into_merge_requests_and_keeps_recordings(here):
    pipeline = yaml.safe_load(write_ci_files("gitlab", Path(), "t/n@v1")[0][-1].read_text())
    assert "merge_request_event" in pipeline["workflow"]["rules"][0]["if"]
    cache = pipeline["evals"]["cache"]

    def key(text, **names):
        names = {"JOB_NAME_SLUG": "evals", "DEFAULT_BRANCH_SLUG": "main", **names}
        return re.sub(r"\$CI_(\w+)", lambda found: names.get(found[1], ""), text)

    on_main = key(cache["key"], COMMIT_REF_SLUG="main")
    from_a_fork = {"COMMIT_REF_SLUG": "main", "MERGE_REQUEST_IID": "7"}
    assert key(*cache["fallback_keys"], **from_a_fork) == on_main
    assert key(cache["key"], **from_a_fork) != on_main
    assert key(cache["key"], COMMIT_REF_SLUG="main", JOB_NAME_SLUG="evals-small") != on_main
    assert cache["when"] == "always"
