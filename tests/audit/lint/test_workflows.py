"""A `#!rule` comment marks each line on which a finding is expected."""

import re
from textwrap import dedent, indent

import pytest

from nofluke.audit.lint.project import lint


@pytest.fixture
def check(project):
    def compare(text, name=".github/workflows/evals.yml"):
        project.write(name, re.sub(r" *#!.*", "", text))
        expected = [
            (number, rule)
            for number, line in enumerate(text.split("\n"), 1)
            for rule in re.findall(r"#!([\w-]+)", line)
        ]
        assert [(one.line, one.rule) for one in lint([project.path]).findings] == expected

    return compare


def workflow(steps):
    return "name: Evals\non: push\njobs:\n  evals:\n    steps:\n" + indent(dedent(steps), " " * 6)


SCRIPTS = [
    "pytest --reruns 2 #!bare-reruns",
    "uv run --with x python -m pytest \\\n  --reruns=2 tests #!bare-reruns",
    "pytest --reruns 2 --only-rerun '.*' #!bare-reruns",
    "pytest --reruns ${{ inputs.n || 2 }} --only-rerun AssertionError #!bare-reruns",
    "nofluke exec -- pytest --force-reruns 2 #!bare-reruns",
    "tox -- --reruns 2 #!bare-reruns",
    "pytest --reruns 2 --only-rerun 'RateLimitError|Timeout'",
    "pytest --nofluke --reruns 3",
    "pytest --reruns 0 --reruns-delay 5",
    "echo 'pytest --reruns 3 || true'\n# pytest --reruns 3",
    "cat <<EOF\npytest --reruns 3\nEOF\npytest || true #!masked-failure",
    "npx vitest run --retry=3 #!vitest-retry",
    "npm test -- --retry 3 #!vitest-retry",
    "npx vitest run --retry.count 3 --retry.condition 429",
    "curl --retry 3 -O http://127.0.0.1:9/evals.sh || true",
    "for i in 1 2 3; do #!retried-eval\n  nofluke run && break\n  sleep 5\ndone",
    "for i in $(seq 3) #!retried-eval\ndo\n  if make evals; then exit 0; fi\ndone\nexit 1",
    "for i in {1..3}; do ./run-evals.sh && break || sleep 9; done #!retried-eval",
    "for i in 1 2; do #!retried-eval\n  pytest || continue\n  break\ndone",
    "until python evals/run.py; do sleep 1; done #!retried-eval",
    "while ! npm run test:evals; do sleep 1; done #!retried-eval",
    "n=0\nuntil [ $n -ge 3 ]; do #!retried-eval\n  pytest && break\n  n=$((n+1))\ndone",
    "timeout 600 bash -c 'until pytest; do sleep 1; done' #!retried-eval",
    "pytest || pytest --last-failed #!retried-eval",
    "pytest || (sleep 30; pytest) #!retried-eval",
    "if ! pytest; then\n  pytest --lf #!retried-eval\nfi",
    "retry -t 3 -- promptfoo eval #!retried-eval",
    "nofluke exec --setup -- pytest #!retried-eval",
    "nofluke exec --setup -- pip install pytest nofluke\nnofluke run",
    "for i in 1 2 3; do pip install pytest && break; sleep 5; done\npytest --nofluke",
    "until python -m pip install -r evals/requirements.txt; do sleep 1; done\nnofluke run",
    "for i in 1 2; do npm install vitest && ./install-test-deps.sh && break; done",
    "for suite in a b; do nofluke run $suite; done",
    "for i in 1 2 3; do pytest || exit 1; done",
    "for i in 1 2 3; do if ! pytest; then break; fi; done",
    "ls | while read suite; do nofluke run $suite || failed=1; done",
    "nofluke run || true #!masked-failure",
    "true || true\ncd evals && npx promptfoo@latest eval 2>&1 | tee log || : #!masked-failure",
    'inspect eval task.py || echo "evals failed" #!masked-failure',
    "pytest \\\n  -q || exit 0 #!masked-failure",
    "set +e #!masked-failure\npytest\necho done",
    "set +e\npytest\ncode=$?\nexit $code",
    "nofluke run || code=$?\nnofluke report\nexit ${code:-0}",
    "pytest || { echo failed; exit 1; }",
    "pytest || true\nnofluke import junit.xml\nnofluke gate latest",
    "pytest || true #!masked-failure\nnofluke gate latest || true #!masked-failure",
    "nofluke history push || true\ntest -f x || true\npytest --version || true",
    "uv run ruff check tests || true\npython scripts/summarize_evals.py || true",
    "until docker compose -f compose.test.yml up -d; do sleep 1; done",
    "docker run --rm image pytest || true #!masked-failure\nmake lint test || : #!masked-failure",
    "nofluke run || gh run rerun $GITHUB_RUN_ID #!self-rerun",
    "pytest --reruns 2 || true #!bare-reruns #!masked-failure",
    "pytest --reruns 2 || true # nofluke: ignore[bare-reruns] #!masked-failure",
    "# nofluke: ignore[bare-reruns] why\npytest \\\n  --reruns 2\ntox --reruns 2 #!bare-reruns",
    "pytest 'never closed\ndone done ) || ",
]


@pytest.mark.parametrize("script", SCRIPTS, ids=range(len(SCRIPTS)))
def test_scripts(check, script):
    check(workflow("- run: |\n" + indent(script, "    ")))


STEPS = {
    "folded script": """
        - run: >
            pytest tests
            --reruns 3 #!bare-reruns
        - run: "pytest || true" #!masked-failure
    """,
    "retry actions": """
        - uses: nick-fields/retry@v3
          with: {max_attempts: 3, command: pip install pytest}
        - uses: nick-fields/retry@v3 #!retried-eval
          with: {max_attempts: 3, command: nofluke run}
        - uses: nick-fields/retry@v3
          with: {max_attempts: 1, command: nofluke run}
        - uses: Wandalen/wretry.action@v3 #!retried-eval
          with: {action: promptfoo/promptfoo-action@v1}
    """,
    "continue-on-error": """
        - run: nofluke history pull
          continue-on-error: true
        - run: nofluke run
          continue-on-error: true #!masked-failure
        - name: Run evals
          run: ./go
          continue-on-error: ${{ true }} #!masked-failure
        - uses: acme/nofluke@v1
          continue-on-error: true #!masked-failure
        - run: pytest
          continue-on-error: false
        - name: Upload eval results
          uses: actions/upload-artifact@v4
          continue-on-error: true
    """,
    "our own action": """
        - uses: ./.nofluke-action
          with: {setup: pip install pytest, command: pytest --nofluke --reruns 2}
        - uses: acme/nofluke@v1
          with:
            setup: |
              npm ci
              npm test #!retried-eval
            command: pytest --reruns 2 || true #!bare-reruns #!masked-failure
    """,
    "an outcome that is checked later": """
        - {id: first, run: pytest, continue-on-error: true}
        - if: steps.first.outcome == 'failure'
          run: exit 1
    """,
    "a verdict in a later step": """
        - {run: pytest, continue-on-error: true}
        - run: nofluke import junit.xml --label ci && nofluke gate ci
    """,
    "a second step as the retry": """
        - {id: first, run: pytest, continue-on-error: true}
        - if: steps.first.outcome == 'failure' #!retried-eval
          run: pytest
    """,
    "restarts": """
        - {id: setup, run: pip install .}
        - run: nofluke run
        - if: failure()
          run: gh workflow run evals.yml --ref main #!self-rerun
        - if: ${{ failure() && github.run_attempt < 3 }}
          run: gh workflow run rerun.yml -F run_id=${{ github.run_id }} #!self-rerun
        - if: failure()
          uses: benc-uk/workflow-dispatch@v1 #!self-rerun
          with: {workflow: Evals}
        - if: failure()
          uses: actions/github-script@v7 #!self-rerun
          with: {script: "github.rest.actions.reRunWorkflowFailedJobs({run_id: 1})"}
        - if: failure()
          run: gh workflow run notify.yml
        - if: success()
          run: gh workflow run evals.yml
        - if: failure() && steps.setup.outcome == 'failure'
          run: gh workflow run evals.yml
    """,
    "options in the environment": """
        - run: pytest
          env:
            PYTEST_ADDOPTS: --reruns 2 #!bare-reruns
        - run: pytest --nofluke
          env: {PYTEST_ADDOPTS: --reruns 2}
        - run: pytest --reruns 2
          env: {PYTEST_ADDOPTS: --only-rerun Timeout}
    """,
    "odd shapes": """
        - just text
        - run: [1]
          with: 3
          env: ${{ fromJSON(x) }}
        -
    """,
}


@pytest.mark.parametrize("name", STEPS)
def test_steps(check, name):
    check(workflow(STEPS[name]))


def test_jobs(check):
    check("""
on: {workflow_run: {workflows: [Evals], types: [completed]}}
jobs:
  evals:
    continue-on-error: true #!masked-failure
    steps: [{run: nofluke run}]
  docs:
    continue-on-error: true
    steps: [{run: make docs}]
  shard:
    steps: [{run: nofluke run --shard 1/2 || true}]
  verdict:
    needs: [shard]
    steps: [{run: nofluke merge a b}]
  again:
    if: github.event.workflow_run.conclusion == 'failure'
    steps:
      - run: gh api -X POST repos/$REPO/actions/runs/$ID/rerun-failed-jobs #!self-rerun
""")


def test_a_composite_action(check):
    check(
        """
runs:
  using: composite
  steps:
    - {shell: bash, run: nofluke exec --setup -- pip install .}
    - shell: bash
      run: nofluke run || true #!masked-failure
    - {shell: bash, if: always(), run: nofluke history push}
""",
        "action.yml",
    )
