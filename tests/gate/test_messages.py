from nofluke.gate import messages
from nofluke.gate.causes import Cause, Caution, NoCases
from nofluke.gate.messages.wording import sentence, words


def test_every_cause_and_caution_has_its_words():
    messages.reason_for(NoCases(()))

    assert set(Cause.__subclasses__()) <= set(words.registry)
    assert set(Caution.__subclasses__()) <= set(sentence.registry)
