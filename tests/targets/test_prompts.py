"""A prompt reaches the model as it was meant, or the run stops before any call."""

import pytest
from support.chat_server import ChatServer
from support.suites import case, chat, problems, run, write_suite

from nofluke import UsageError
from nofluke.formats.templates import TemplateError
from nofluke.targets.prompts import Prompts

HI = [{"role": "user", "content": "hi"}]


def sent(project, prompt, input):
    conversation = Prompts(None, prompt, project.path, "here").conversation(input, {"tone": "calm"})
    return " | ".join(message["content"] for message in conversation.messages)


@pytest.mark.parametrize(
    ("prompt", "input", "meant"),
    [
        ("my prompts/p.md", "x", "From a file: x"),
        ("file://p.yaml", "x", "From a file: x"),
        ("p.yaml", "x", "From a file: x"),
        ("Write it like README.md", "x", "Write it like README.md"),
        ("{{ input.items }} {{ input.keys }}", {"items": ["a"], "keys": 2}, '["a"] 2'),
        ("{% for k, v in input.items() %}{{ k }}{{ v }}{% endfor %}", {"a": 1}, "a1"),
        ("{{ task }}: {{ input }}", {"input": "cat", "task": "say"}, "say: cat"),
        ("{{ input.task }}: {{ input.input }}", {"input": "cat", "task": "say"}, "say: cat"),
        ("{{ settings.tone }} {{ q }}", {"settings": 1, "q": "x"}, "calm x"),
        ("{{ settings.size }}", {"settings": {"size": 2}}, "2"),
        ("Sum up {{ messages[0].content }}", {"messages": HI}, "Sum up hi"),
        ("{% for m in input %}> {{ m.content }}{% endfor %}", HI, "> hi"),
        ("Now {{ q }}", {"messages": HI, "q": "x"}, "hi | Now x"),
        ("Customer: {{ question }}", HI, "hi"),
        (
            "# A {#a}\nKeep ${#list[@]}.\n{# note #}{{ input }}",
            "x",
            "# A {#a}\nKeep ${#list[@]}.\nx",
        ),
        ('{{ q }} as {"q": {answer}}', {"q": "x"}, 'x as {"q": {answer}}'),
        ("{% raw %}{q}{% endraw %} {{ input.q }}", {"q": "x"}, "{q} x"),
    ],
)
def test_what_is_sent(project, prompt, input, meant):
    for name in ("my prompts/p.md", "p.yaml"):
        project.write(name, "From a file: {{ input }}\n")

    assert sent(project, prompt, input) == meant


@pytest.mark.parametrize(
    ("prompt", "input", "said"),
    [
        ("my prompts/gone.md", "x", "cannot be read"),
        ("gone.yaml", "x", "cannot be read"),
        *((f"Q: {p}", {"q": "x"}, "as it stands") for p in ("{q}", "${q}", "$q", "%(q)s", "{ q }")),
        ("Q: {input}", "x", "as it stands"),
        ("{{ input }} {settings.tone}", "x", "as it stands"),
        ("{{ input }}", {"input": "cat", "task": "say"}, "could be the whole input"),
        ("{{ input.title }}", "x", "'title' is no value"),
        ("{{ range }}", {"q": "x"}, "'range' is no value"),
    ],
)
def test_what_is_refused(project, prompt, input, said):
    with pytest.raises((TemplateError, UsageError), match=said):
        sent(project, prompt, input)


def test_a_prompt_that_leaves_the_input_out_is_refused_or_pointed_out(project):
    with ChatServer(lambda request: "ok") as server:
        write_suite(project, [case("a")], target=chat(server, more='prompt = "Q: {question}"'))
        assert "{question} is not filled in" in problems(project)
        judge = "[judge]\n" + chat(server, more='prompt = "Be strict."')
        write_suite(project, [case("a", expect={"judge": "is kind"})], tables=judge)
        assert "leaves out the rubric" in problems(project)
        assert server.requests == []

        cases = [case("a"), case("b", HI)]
        write_suite(project, cases, target=chat(server, more='prompt = "Translate:"'))
        notes = " ".join(run(project, repeats=1).summary["notes"])

    assert "not sent the input of 1 case: a." in notes
    assert "`prompt` was not sent for 1 case whose input is a list of messages: b." in notes
