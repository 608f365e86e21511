"""A case's `description` and `metadata`, and what the context tells a check."""

from support.suites import case, run, write_suite

from nofluke.suite.loader import load_suite

AGENT = """
import nofluke

def answer(text, context):
    return nofluke.Reply(context.metadata.pop("lang"), steps=[{"kind": "retrieval", "text": "doc"}])

def sees_all(output, context):
    assert (output, context.metadata, context.reference) == ("de", {"lang": "de"}, "ja")
    return [step.text for step in context.steps if step.kind == "retrieval"] == ["doc"]
"""


def test_targets_and_checks_get_their_own_copy_of_the_case(project):
    fields = {"metadata": {"lang": "de"}, "reference": "ja", "description": "German"}
    write_suite(project, [case("a", expect={"python": "agent:sees_all"}, **fields)], AGENT)

    assert run(project).counts("a") == (3, 0, 0)


def test_metadata_defines_a_case_and_a_description_does_not(project):
    extras = [{}, {"description": "d"}, {"metadata": {}}, {"metadata": {"Topic": "1"}}]
    write_suite(project, [case(str(n), **extra) for n, extra in enumerate(extras)])
    hashes = [each.hash for each in load_suite(project.path / "nofluke.toml").cases.values()]

    assert hashes[0] == hashes[1] == hashes[2] != hashes[3]


def test_a_table_spreads_metadata_over_columns(project):
    project.write("nofluke.toml", 'cases = "c.csv"\n[target]\npython = "a:b"')
    project.write(
        "c.csv", "id,input,equals,description,metadata.Topic,metadata.tags\na,q,x,{d},[1],x;y"
    )
    loaded = load_suite(project.path / "nofluke.toml").cases["a"]

    assert (loaded.description, loaded.metadata) == ("{d}", {"Topic": "[1]", "tags": "x;y"})
