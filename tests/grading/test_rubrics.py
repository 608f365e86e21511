import pytest
from support.chat_server import ChatServer
from support.suites import case, chat, problems, run, write_suite

from nofluke.suite.loader import load_suite

RETRIEVES = """
    import nofluke

    def answer(found):
        steps = [{"kind": "retrieval", "text": found}] if found != "skip" else []
        return nofluke.Reply("10 days", steps=steps)
"""
JUDGE = '[judge]\npython = "agent:answer"\n'


def loaded(project, judge, tables=""):
    cases = [case("a", {"lang": "French", "source": "policy.md"}, {"judge": judge})]
    write_suite(project, cases, tables=JUDGE + tables)
    return load_suite(project.path / "nofluke.toml").cases["a"]


@pytest.mark.parametrize(
    "judge",
    [
        "rubrics/French.md",
        ["rubrics/French.md"],
        {"file": "rubrics/French.md"},
        {"rubric": "rubrics/{{ lang }}.md"},
        "{{ settings.rubric }}",
    ],
)
def test_a_rubric_in_a_file_is_the_same_as_its_text_and_an_edit_redefines_the_case(project, judge):
    setting = '[settings]\nrubric = "rubrics/French.md"'
    project.write("rubrics/French.md", "\ufeffIs in {{ lang }}.\r\n")
    from_file, inline = loaded(project, judge, setting), loaded(project, "Is in {{ lang }}.")

    assert from_file.expect == {"judge": {"rubric": "Is in French.", "negate": False}}
    assert from_file.hash == inline.hash
    project.write("rubrics/French.md", "Is in good {{ lang }}.")
    assert loaded(project, judge, setting).hash != inline.hash


def test_a_sentence_that_is_filled_with_a_files_name_stays_a_sentence(project):
    assert loaded(project, "cites {{ source }}").expect["judge"]["rubric"] == "cites policy.md"


def test_a_rubric_that_would_not_reach_the_judge_is_refused(project):
    project.write("empty.md", "\n")
    project.write("style.md", "Be brief.")
    wrong = {
        'the rubric file "empty.md" is empty': "empty.md",
        'there is no rubric file "gone.md"': "{{ settings.gone }}",
        'settings.style names the file "style.md"': "Follows this: {{ settings.style }}",
        "judge: it needs one rubric": {"rubric": "x", "preset": "relevant"},
        '"truthful" cannot be used': {"preset": "truthful"},
        "[] cannot be used": [],
    }
    cases = [case(str(n), expect={"judge": judge}) for n, judge in enumerate(wrong.values())]
    write_suite(project, cases, tables=f'{JUDGE}[settings]\ngone = "gone.md"\nstyle = "style.md"')

    said = problems(project)

    assert [cause for cause in wrong if cause not in said] == []


def test_each_rubric_has_its_own_score_and_faithful_needs_something_retrieved(project):
    def script(request):
        if "Every factual claim" in request.prompt:
            return "1" if "Refunds take 10 days" in request.prompt else "0"
        assert "<steps-" not in request.prompt
        return "0.6"

    rubrics = [{"preset": "faithful"}, {"preset": "relevant"}]
    found = {
        "true": "Refunds take 10 days",
        "invented": "We sell hats",
        "empty": "[]",
        "no": "skip",
    }
    cases = [case(name, text, {"judge": rubrics}) for name, text in found.items()]
    cases.append(
        case("strict", "x", {"judge": ["Is kind", {"rubric": "Is apt", "threshold": 0.7}]})
    )
    with ChatServer(script) as server:
        write_suite(project, cases, RETRIEVES, tables=f"[judge]\n{chat(server)}\nblocking = true")
        ran = run(project, repeats=1)

    outcomes = {name: each["outcomes"] for name, each in ran.summary["cases"].items()}
    assert outcomes == {"true": "P", "invented": "F", "empty": "E", "no": "E", "strict": "F"}
    assert [check["scores"] for check in ran.trial("true")["checks"]] == [[1], [0.6]]
    assert ran.trial("true")["score"] == 0.8
    assert [check["outcome"] for check in ran.trial("strict")["checks"]] == ["pass", "fail"]
    assert "nothing was retrieved" in ran.trial("no")["checks"][0]["got"]


def test_a_score_that_equals_the_threshold_meets_it(project):
    rubrics = {
        "repeated": ("0.7", {"rubric": "Is apt", "threshold": 0.7}),
        "negated": ("0.8", {"rubric": "Is rude", "threshold": 0.2, "negate": True}),
        "under": ("0.69", {"rubric": "Is apt", "threshold": 0.7}),
    }
    cases = [case(name, score, {"judge": rubric}) for name, (score, rubric) in rubrics.items()]
    judge = "import re\nanswer = lambda text: re.search(r'\\b0\\.\\d+', text)[0]\n"
    write_suite(project, cases, judge, tables=f"{JUDGE}blocking = true\nrepeats = 3")

    found = run(project, repeats=1).summary["cases"]

    outcomes = {name: each["outcomes"] for name, each in found.items()}
    assert outcomes == {"repeated": "P", "negated": "P", "under": "F"}
