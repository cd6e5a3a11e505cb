"""How an MMLU question is worded, and how a one-token reply is read."""

from tunegate.accuracy.mmlu import LETTERS, Question
from tunegate.model.records import Distribution


def _listing(question: Question) -> str:
    options = (f"{letter}. {choice}" for letter, choice in zip(LETTERS, question.choices, strict=True))
    return "\n".join([question.text, *options])


def one_token_prompt(question: Question) -> str:
    topic = question.subject.replace("_", " ")
    return f"An exam question in {topic}, with one right option.\n\n{_listing(question)}\nAnswer:"


def reasoning_prompt(question: Question) -> str:
    return (
        f"{_listing(question)}\n\nExactly one option is right. Work out which, showing your reasoning. "
        'Then finish with a line of its own that reads "Answer: X", with the letter of that option for X.'
    )


def likeliest_letter(distribution: Distribution) -> str | None:
    # With a space before it, as it follows "Answer:". Some tokenisers print that space as U+2581, or drop it.
    for space in (" ", "\u2581", ""):
        if offered := [letter for letter in LETTERS if space + letter in distribution]:
            return max(offered, key=lambda letter: distribution[space + letter])
    return None
