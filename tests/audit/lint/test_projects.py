import pytest

from nofluke.audit.lint.project import lint, lint_text
from nofluke.model.errors import UsageError

WORKFLOW = ".github/workflows/ci.yml"


def running(command):
    return f"jobs:\n  test:\n    steps:\n      - run: {command}\n"


def lines_found(project):
    return [finding.line for finding in lint([project.path]).findings]


@pytest.mark.parametrize(
    ("name", "content", "lines"),
    [
        ("pytest.ini", "[pytest]\naddopts = -q\n  --reruns 2\n", [3]),
        ("pytest.ini", '[pytest]\naddopts = "-q --reruns 2"\n', [2]),
        ("pytest.ini", "[pytest]\nreruns_delay = 1\nreruns = 2\n", [3]),
        ("pytest.ini", "[pytest]\nreruns = 2\nonly_rerun =\n  Timeout\n  RateLimit\n", []),
        ("pytest.ini", "[pytest]\n; nofluke: ignore[bare-reruns]\nreruns = 2\n", []),
        ("setup.cfg", "[tool:pytest]\n# no --reruns 9\naddopts = --reruns=1\n", [3]),
        ("tox.ini", "[testenv]\ncommands =\n  pytest --reruns 2\n[pytest]\nreruns = 0\n", [3]),
        ("pytest.toml", '[pytest]\nreruns = "2"\n', [2]),
        ("pyproject.toml", '[tool.pytest]\naddopts = [\n"-q",\n"--reruns", "2"]\n', [4]),
        ("pyproject.toml", '[tool.pytest.ini_options]\naddopts = "--reruns 2"\n', [2]),
        ("pyproject.toml", '[tool.pytest.ini_options]\naddopts = "--reruns 2 --nofluke"\n', []),
        ("pyproject.toml", '[project]\ndependencies = ["pytest"]\n', []),
        ("package.json", '{"scripts": {\n"a": "vitest run",\n"test:b": "vitest --retry 2"}}', [3]),
    ],
)
def test_configuration(project, name, content, lines):
    project.write(name, content)

    assert lines_found(project) == lines


@pytest.mark.parametrize(
    ("marker", "is_found"),
    [
        ("pytest.mark.flaky", True),
        ("pytest.mark.flaky(reruns=3, reruns_delay=2)", True),
        ("mark.flaky(5, condition=sys.platform == 'win32')", True),
        ("pytest.mark.flaky(only_rerun=['Timeout', 'AssertionError'])", True),
        ("pytest.mark.flaky(only_rerun=Exception)", True),
        ("pytest.mark.flaky(reruns=0)", False),
        ("pytest.mark.flaky(reruns=3, only_rerun='RateLimitError')", False),
        ("pytest.mark.flaky(only_rerun=[openai.RateLimitError])", False),
        ("pytest.mark.flaky(condition=lambda error: is_transport(error))", False),
        ("pytest.mark.flaky(3)  # nofluke: ignore[bare-reruns]", False),
        ("pytest.mark.skip('was pytest.mark.flaky(3)')", False),
    ],
)
def test_markers(project, marker, is_found):
    project.write("tests/test_a.py", f"import pytest\n@{marker}\ndef test_a(): ...\n")

    assert lines_found(project) == ([2] if is_found else [])


@pytest.mark.parametrize(
    ("code", "is_found"),
    [
        ("export default defineConfig({ test: { include: ['**/*.ts'], retry: 2 } })", True),
        ("export default { test: { retry: process.env.CI ? 2 : 0, } }", True),
        ("export default { 'test': { 'retry': { count: 2, delay: 100 } } }", True),
        ("const retry = 2; export default { test: { retry } }", True),
        ("test('it\\'s right', { timeout: 5, retry: 3 }, async () => {})", True),
        ("it.each([[1]])(`n`, () => { f(/[(']/) }, { retry: 3 })", True),
        ("describe.skipIf(!key)('evals', { retry: 3 }, () => {})", True),
        ("export default { test: { retry: { count: 2, condition: (e) => e.status } } }", True),
        ("test('a', { retry: { condition: e => is(e, 429), count: 2 } }, f)", True),
        ("test('a', { retry: { count: 2, condition(e) { return e.status } } }, f)", True),
        ("function is(e) {}; test('a', { retry: { count: 2, condition: is } }, f)", True),
        ("const condition = (e: E): B => 1; it('a', { retry: { count: 2, condition } })", True),
        ("const condition = /=>/; it('a', { retry: { count: 2, condition } })", False),
        ("export default { test: { retry: { count: 2, condition: /429|a,b/ } } }", False),
        ("export default { test: { retry: 0 } } // test: { retry: 3 }", False),
        ("export default { test: { env: { retry: 3 } }, plugins: [x({ retry: 3 })] }", False),
        ("test('a', () => { ky.get(url, { retry: 3 }); const o = { retry: 1 } })", False),
        ("const retry = { count: 2, condition: f }; test('a', { retry }, f)", False),
        ("import { policy } from './x'; test('a', { retry: policy }, f)", False),
        ("test('a', { retry: 3 }, f) // nofluke: ignore[vitest-retry]", False),
    ],
)
def test_vitest(project, code, is_found):
    project.write("vitest.config.ts", f"/* retry: 5\n */\n{code}\n")

    assert lines_found(project) == ([3] if is_found else [])


def test_a_filter_in_one_place_excuses_reruns_in_another(project):
    project.write("tests/test_a.py", "import pytest\npytestmark = pytest.mark.flaky(reruns=2)\n")
    project.write("pytest.ini", "[pytest]\naddopts = --only-rerun Timeout\n")
    project.write(WORKFLOW, running("pytest --reruns 2"))
    assert lines_found(project) == []

    project.write("pytest.ini", "[pytest]\naddopts = --reruns 2\n")
    project.write(WORKFLOW, running("pytest --only-rerun Timeout"))
    assert lines_found(project) == []

    project.write(WORKFLOW, running("pytest"))
    assert lines_found(project) == [2, 2]


def test_other_peoples_code_is_not_read(project):
    marked = "import pytest\npytestmark = pytest.mark.flaky\n"
    for name in ("node_modules/a/b.py", ".tox/a.py", "env/lib/a.py", "env/pyvenv.cfg"):
        project.write(name, marked)
    project.write("old.py", b"print 'caf\xe9'")

    assert lines_found(project) == []


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (WORKFLOW, "jobs:\n  a: [\n", "ci.yml:3: not valid YAML"),
        ("pytest.ini", "addopts = pytest\n", "pytest.ini:1: not a valid INI file"),
        ("test_a.py", "@pytest.mark.flaky(\n", "test_a.py:1: not valid Python"),
        ("notes.md", "", "holds no workflow"),
    ],
)
def test_what_cannot_be_read_is_never_a_pass(project, name, content, message):
    project.write(name, content)

    with pytest.raises(UsageError, match=message):
        lint([project.path])


def test_the_command_gives_the_place_the_arithmetic_and_the_fix(project):
    project.write(WORKFLOW, running("pytest --reruns 2").replace("\n", "\r\n"))

    done = project.nofluke("lint")

    assert done.code == 1
    assert f"{WORKFLOW}:4: bare-reruns:" in done.out
    assert "a 60% case passes one of 3 attempts 93.6% of the time" in done.out
    assert "fix: Retry transport faults alone, with --only-rerun" in done.out


def test_the_comment_offered_for_javascript_silences_the_finding(project):
    code = "test('a', { retry: 3 }, f)"
    project.write("a.test.ts", code)
    comment = lint_text(lint([project.path])).split("`")[-2]
    project.write("a.test.ts", f"{code} {comment}")

    assert comment.startswith("//") and lines_found(project) == []


def test_a_silenced_finding_passes_and_is_still_listed(project):
    project.write(WORKFLOW, running("pytest || true  # nofluke: ignore[masked-failure] advisory"))

    done = project.nofluke("lint", WORKFLOW, "--json")

    assert (done.code, done.json["findings"]) == (0, [])
    assert [(one["file"], one["line"]) for one in done.json["silenced"]] == [(WORKFLOW, 4)]
