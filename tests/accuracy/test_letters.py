import pytest
from hypothesis import given
from hypothesis import strategies as st

from tunegate.accuracy.letters import stated_letter


@pytest.mark.parametrize(
    "reply",
    [
        "<think>A?</think> B",
        "[THINK]Answer: A[/THINK]Answer: B",
        "<|channel|>analysis<|message|>Answer: A<|end|><|channel|>final<|message|>Answer: B<|return|>",
        "**Answer:** (b)",
        "**ANSWER**: **B**",
        "Answer - B",
        'Answer: "B"',
        "Answer:\n\nAnswer: B",
        "Answer: option B",
        r"so $\boxed{B}$",
        r"### Final Answer $$\boxed{\text{B}}$$",
        "Answer: <|begin_of_box|>B<|end_of_box|>",
        "<answer>B</answer>",
        "It follows.\n\n**Final Answer**\n\nB. the option",
        "The correct option is B.",
        "I think the answer is B",
        "If we add them, the answer is B.",
        "A is wrong so the answer is B.",
        "Answer seems to be A.\n\nAnswer: B",
        "Answer: A\nWait, that is wrong.\nAnswer: B",
        "Answer: A\nWait, no: the answer is B.",
        "Answer: B\n\nA common wrong answer is C, which swaps cause and effect.",
        "Answer: B\n\nIncorrect answer: C",
        "Answer: B\r\n\r\nSome might think the answer is C.",
        "The answer is B. A tempting answer is D.",
        "The answer is B. The next best option is C.",
        "Answer: B\n\nHad it asked for speed instead, the answer would be C.",
        "The answer is B. If the mass doubled, the answer would be C.",
        "So the answer would be B.",
        "I would say the answer is B.",
        "The most common cause is stroke and the answer is B.",
        "Since the others are wrong the answer is B.",
        "Answer: B, A being too small",
        "Answer: A cell wall is not it.\nAnswer: B",
        "The answer is B. In short, the answer is A direct result of the rule.",
        "Answer: B\nThe final answer is B, as the best choice is A direct result of the rule.",
        "Answer: B\nThe answer is A Nash equilibrium.",
        "Answer: B\nThe answer is A 50% rise.",
        "Answer: B\nThe answer is A by-product of the rule.",
        "Answer: B\nIn short, the answer is C major.",
        "Answer: B\nWait, let me check: option A is too small, and **C** is too large.",
        "The answer is A. Hmm, no. So the answer is B mitochondria.",
    ],
)
def test_the_answer_is_read_through_its_wrapping(reply):
    assert stated_letter(reply) == "B"


@pytest.mark.parametrize(
    "reply",
    [
        "",
        "The answer is a matter of taste.",
        "Answer: A matter of taste.",
        "A. one\nB. two",
        "<think>Answer: A",
        "Answer: A or B",
        "Answer: A, C.",
        "Answer: (A) and (C)",
        "Answer: B/C",
        "Answer: A or maybe B",
        "Answer: A (or B)",
        "Answer: A and B are both correct",
        "Answer: A\nWait, that is wrong. It is B.",
        "Perhaps the answer is C. But wait, the second clause says",
        "Answer: B\nFor the other reading the answer is C.",
        "Answer: C++",
        "The answer is A direct result of the rule.",
        "The answer would be A direct result of the rule.",
        "Answer: C\nWait, actually the answer is A direct result of the rule.",
        "Answer: **A** or **B**",
        "Answer: **B** or **C** are both possible",
        "Answer: **B** and **C** are both right",
        "Answer: **B**/**C** depending on the reading",
        "Answer: **B**, **C** and **D** all fit",
        "The answer is option A or option B depending on the reading.",
    ],
)
def test_what_is_ambiguous_is_not_guessed(reply):
    assert stated_letter(reply) is None


@pytest.mark.parametrize(
    "reply",
    [
        "The answer is {} in this case.",
        "The answer is {} today.",
        "Answer: {} given that",
        "The answer is **{}** mitochondria.",
        "The answer is option {} mitochondria.",
        "The answer is ({}) mitochondria.",
        "Answer: **{}** mitochondria",
        "Answer: {} Paris",
    ],
)
def test_no_letter_is_harder_to_read_than_another(reply):
    assert [stated_letter(reply.format(letter)) for letter in "ABCD"] == [*"ABCD"]


def test_an_article_does_not_overrule_the_answer():
    assert stated_letter("Answer: C\n\nIn short, the answer is A direct result of the rule.") == "C"


@given(
    letter=st.sampled_from("ABCD"),
    statement=st.sampled_from(["Answer: {}", "**Answer:** {}", r"\boxed{{{}}}", "The answer is {}."]),
    gap=st.sampled_from(["\n", "\n\n", "\r\n"]),
    lead=st.sampled_from(["In short, the answer is", "The correct option is", "So the answer must be", "Answer:"]),
    phrase=st.sampled_from(["direct result", "by-product", "form of tax", "well-known rule", "very old idea"]),
)
def test_a_closing_phrase_that_starts_with_an_article_changes_nothing(letter, statement, gap, lead, phrase):
    assert stated_letter(f"{statement.format(letter)}{gap}{lead} A {phrase}.") == letter
