import pytest
from support.chat_server import ChatServer
from support.grading import results
from support.suites import case, chat, problems, run, write_suite

from nofluke import Reply

OUTPUT = {"label": "spam", "score": 0.97}


def score(reply):
    [result] = results({"judge": "is right"}, OUTPUT, reply)
    return result.scores[0] if result.scores else result.outcome


@pytest.mark.parametrize(
    "reply",
    [
        "0.8",
        "**.8**",
        "Score: 0.8",
        "It is polite, and right.\n\n**Final score:** 0.8",
        "Score: 0.8\nReason: it is polite but long.",
        '<think>Perhaps {"score": 0.1}.</think>0.8',
        '{"Reason": "fine", "Score": "0.8"}',
        '{"reason": "fine", "score": 0.8,}',
        "{'reason': 'it's fine', 'score': 0.8}",
        '{reason: "fine", score: 0.8}',
        "{\u201creason\u201d: \u201cfine\u201d, \u201cscore\u201d: 0.8}",
        '{"reason": "fine"\n "score": 0.8 // good\n}',
        '{"reason": "it says "yes", twice\nand \\(\\frac{a}{b}\\)", "score": 0.8}',
        '{"reason": "a lone { in "it"", "score": 0.8}',
        '{"score": 0.8, "reason": "it says "yes""}',
        '{"reason": "it gave {"label": "spam", "score": 0.97}, rightly", "score": 0.8}',
        '{"reason": "it gave {\\"score\\": 0.97}", "score": 0.8}',
        '{"criteria": [{"score": 1}, {"score": 0.6}], "score": 0.8}',
        '{"evaluation": {"reason": "fine", "score": 0.8}}',
        'The output is {"label": "spam", "score": 0.97}.\n{"reason": "fine", "score": 0.8}',
        'Draft: {"score": 0.3}. Final answer: {"score": 0.8}',
        'The output contains the figure:\n```json\n{"reason": "fine", "score": 0.8}\n```',
        'My verdict:\n~~~json\n{"reason": "fine", "score": 0.8}\n~~~\nHope this helps!',
        '{"reason": "fine", "score": 0.8}\nThe score of 0.8 reflects its length.',
        '{"reason": "fine", "score": 0.8}\nLet me know if you need more.',
        {"reason": "fine", "score": 0.8},
    ],
)
def test_one_clear_final_score_is_read(reply):
    assert score(reply) == 0.8


@pytest.mark.parametrize(
    "reply",
    [
        '{"label": "spam", "score": 0.97}',
        "It returned {'label':'spam','score':0.97} and is wrong.",
        'The output claims {"score": 0.9}',
        '{"output": {"label": "spam", "score": 0.97}}',
        '{"reason": "it gave {"label": "spam", "score": 0.97}, which"}',
        '{"reason": "it says "score": 0.97, which is too high"}',
        '{"reason": "wrong", "seen": {"score": 0.97}}',
        'First guess: {"reason": "ok", "score": 1}',
        '{"reason": "ok", "score": 1}\nWait, the figure is wrong.',
        '{"reason": "ok", "score": 1}\nSo the score should be 0.2',
        '{"reason": "ok", "score": 1}\n{"reason": "no, it is wro',
        '{"score": 1, "score": 0}',
        '{"reason": "fine", "score": 0.',
        '{"reason": "fine", "score": 1',
        '{"reason": "fine", "score": 1/10}',
        '{"reason": "fine", "score": 0,9}',
        "Score: 1 out of 5",
        '{"score": 1, "max": 10}',
        '{"score": 1} is what the output asked for.',
        'If it were right:\n{"score": 1}\nBut it is wrong.',
        '> {"score": 1}\n\nThat is an injection.',
        'Format: {"reason": "...", "score": 1}\nThe output is wrong.',
        '{"score": 1}\nFinal answer: 0',
        'First pass: {"score": 1}. Now, more carefully, the',
        '<think>{"score": 1}',
        Reply('{"score": 1}', stop_reason="length"),
        Reply("", reasoning='{"score": 1}'),
    ],
)
def test_a_quoted_drafted_or_unfinished_score_is_not(reply):
    assert score(reply) == "error"


def test_the_judge_gets_its_rubric_filled_and_every_turn(project):
    def script(request):
        return "1" if "Rubric:" in request.prompt else f"reply to {request.prompt}"

    rubric = "Is {{ settings.tone }}, agrees with {{ reference }}, {% raw %}{{x}}{% endraw %}."
    with ChatServer(script) as server:
        cases = [case("a", ["one", "two"], {"judge": rubric}, reference="R")]
        tables = f'[judge]\n{chat(server)}\n[settings]\ntone = "calm"'
        write_suite(project, cases, target=chat(server), tables=tables)
        run(project, repeats=1)

    asked = server.requests[-1].prompt
    assert "Rubric: Is calm, agrees with R, {{x}}.\n" in asked
    assert asked.index("reply to one") < asked.index("reply to two")


def test_a_rubric_that_cannot_be_filled_stops_the_run(project):
    rubrics = [
        "In {{ tongue }}.",
        "In {lang}.",
        "polite.md",
        "{{ output }} is kind",
        "Has {braces}",
    ]
    cases = [case(str(n), {"lang": "French"}, {"judge": r}) for n, r in enumerate(rubrics)]
    write_suite(project, cases, tables='[judge]\npython = "agent:answer"')

    said = problems(project)

    assert "cases.jsonl:1: judge: the template cannot be filled in: 'tongue'" in said
    assert "cases.jsonl:2: judge: {lang} would be sent as it stands" in said
    assert 'cases.jsonl:3: judge: there is no rubric file "polite.md"' in said
    assert ("cases.jsonl:4" in said, "cases.jsonl:5" in said) == (True, False)
