import pytest

from paceline.data.cells.words import split_sentences, split_words


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Don't stop!", ["don", "'", "t", "stop", "!"]),
        ("好吃abc。", ["好", "吃", "abc", "。"]),
        ("नमस्ते दुनिया।", ["नमस्ते", "दुनिया", "।"]),
        ("Cafe\u0301\u00a0don’t", ["café", "don", "'", "t"]),
    ],
)
def test_words_are_split_in_any_script(text, words):
    assert split_words(text, lowercase=True) == words


@pytest.mark.parametrize(
    "sentences",
    [
        ["Dr. Who paid 3.5 to J. Smith.", '"Why?"', "No idea"],
        ["很好。", "真的吗？", "是的"],
        ["यह एक है।", "वह दो है।"],
    ],
)
def test_sentences_are_split_beyond_english(sentences):
    assert split_sentences(("" if sentences[0].endswith("。") else " ").join(sentences)) == sentences
