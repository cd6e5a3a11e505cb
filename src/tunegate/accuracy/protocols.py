"""How an MMLU question is worded, and how its reply is read."""

import re

from tunegate.accuracy.mmlu import LETTERS, Question
from tunegate.model.records import Distribution

_THOUGHT = re.compile(r"^.*(?:</think>|<channel\|>)|(?:<think>|<\|channel>).*", re.DOTALL)
_DRESSING = re.compile(r"[*_`$]|\\(?:text|mathbf|mathrm|textbf)\b|\\[()\[\]]")
# A small letter counts only where it cannot be the word "a".
_LETTER = r"[\s(\[{]*(?:([A-D])(?![\w'-])|([a-d])(?=[)\]}]|\.?[ \t]*$))"
_STATED = re.compile(
    rf"(?:\\boxed|(?i:answer(?:\s+(?:is|should be|would be|must be)\s*:?|\s*[:=])(?:\s*(?:option|choice))?)){_LETTER}",
    re.MULTILINE,
)
_BARE = re.compile(r"[\s(\[]*(?:([A-Da-d])[\s.)\]]*|([A-D])[.):] .*)")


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
        if found := [letter for letter in LETTERS if space + letter in distribution]:
            return max(found, key=lambda letter: distribution[space + letter])
    return None


def stated_letter(reply: str) -> str | None:
    """The last answer given outside the model's thoughts."""
    text = _DRESSING.sub("", _THOUGHT.sub("", reply)).strip()
    if stated := _STATED.findall(text):
        return "".join(stated[-1]).upper()
    lines = text.splitlines()
    # The last line of a listing of the options is no answer.
    bare = [match for line in lines if (match := _BARE.fullmatch(line))]
    if len(bare) == 1 and bare[0].string in (lines[0], lines[-1]):
        return (bare[0][1] or bare[0][2]).upper()
    return None
