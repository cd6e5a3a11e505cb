"""The letter that a reply gives as its answer. What is ambiguous is not parsed, and never guessed."""

import re

from tunegate.accuracy.mmlu import LETTERS
from tunegate.model.records import Distribution

# An answer comes at the end, and this keeps the time bounded on a reply that runs away.
_MAX_READ = 20_000
_THOUGHT_ENDS = re.compile(r"</think(?:ing)?>|</seed:think>|\[/THINK\]|◁/think▷|<channel\|>|<\|channel\|>final")
_THOUGHT_STARTS = re.compile(r"<think(?:ing)?>|<seed:think>|\[THINK\]|◁think▷|<\|channel>|<\|channel\|>analysis")
# Ways to box an answer, all read as LaTeX's.
_BOX = re.compile(r"<\|begin_of_box\|>|<answer>|\\fbox|\\boxed", re.IGNORECASE)
_DRESSING = re.compile(
    r"<\|\w{1,30}\|>|</?(?:answer|b|em|i|s|strong|u)>|<end_of_turn>|[*_`$#\"“”]"
    r"|\\(?:text|mathbf|mathrm|textbf|displaystyle)\b|\\[()\[\]]"
)
# A small letter counts only where it cannot be the word "a".
_LETTER = (
    r"[\s(\[{']{0,20}(?:(?i:option|choice|letter)[\s(\[{']{1,5})?"
    r"(?:(?P<capital>[A-D])(?![\w+-]|'\w)|(?P<small>[a-d])(?=[)\]}]|\.?[ \t]{0,9}$))"
)
# A letter may start a phrase instead: "A direct result", "B cells". No phrase goes on with these words.
_AFTER_AN_ANSWER = (
    "is|was|are|has|does|fits|matches|seems|because|since|as|so|or|and|but|if|unless|when|while|whereas|though"
    "|although|that|which|not|rather|instead|given|considering|assuming|according|based|due|after|among|at|by|for"
    "|from|in|of|on|over|per|to|under|via|with|here|there|today|now|then|too|again|also|only|overall|indeed|anyway"
    "|therefore|however|obviously|clearly|definitely|certainly"
)
_PHRASE = re.compile(rf" (?!(?:{_AFTER_AN_ANSWER})(?![\w-]))\w")
# Bold type, or the word "option", shows that a letter is meant as one, whatever follows it.
_SET_APART = re.compile(r"\*\*([A-D])\*\*(?= \w)|(?<=[Oo]ption |[Cc]hoice |[Ll]etter )([A-D])(?= \w)")
_LABEL = r"(?i:answer|答案)[ \t]{0,3}(?:[:=\uff1a]|[-\u2013\u2014][ \t])"
_HEADING = r"^[ \t]{0,9}(?i:(?:final |correct )?answer)[ \t]{0,9}\n"
_ANSWER = r"(?:answer|(?:correct|right|best) (?:option|choice))"
_FORMAL = re.compile(rf"(?:\\boxed|{_LABEL}|{_HEADING}){_LETTER}", re.MULTILINE)
_IN_PROSE = re.compile(rf"(?i:{_ANSWER} (?:is|should be|must be):?|答案是[:\uff1a]?){_LETTER}", re.MULTILINE)
# Beside any other statement, this one is about another question.
_CONDITIONAL = re.compile(rf"(?i:{_ANSWER} would be:?){_LETTER}", re.MULTILINE)
_BARE = re.compile(r"[\s(\[]{0,20}(?:([A-Da-d])[\s.)\]]{0,20}|([A-D])[.):] .*)")

# Words before a statement, in its clause, which show that it is not the model's own answer.
_DISOWNED = re.compile(
    r"\b(?:wrong|incorrect|tempting|mistaken|common|popular|naive|next|second)[ -](?:(?!the )\w+ )?$"
    r"|\b(?:some|many|one|students|people|you|they) (?:\w+ ){0,2}(?:think|say|assume|believe)"
    r"|\b(?:if|whether|unless|suppose)\b",
    re.IGNORECASE,
)
_RETRACTED = re.compile(
    r"(?i:\b(?:wait|on second thought|correction|that is wrong)\b).{0,200}?\b([A-D])\b(?!\}? [a-z])", re.S
)
_HEDGED = re.compile(r"\b(?:perhaps|maybe|possibly)\b", re.IGNORECASE)
_CORRECTS = re.compile(r"\b(?:wait|actually|correction|second thought|reconsider\w*|mistake|final|instead)\b", re.I)
_CLAUSE_END = re.compile(r"[.!?;,\n]|\b(?:but|so|therefore|thus|hence)\b", re.IGNORECASE)
# "B?", "A or B" and "A, C." name no one answer. "B, A being wrong" does.
_ANOTHER = r"[ (\[{]{0,3}(?:(?i:option|choice|letter)[ (\[{]{1,3})?[A-D]"
_NOT_ALONE = re.compile(
    rf"[)\]}}]?(?:\?|,? ?(?:/|\(?\b(?:and/)?or (?:maybe |perhaps |possibly )?){_ANOTHER}\b"
    rf"| ?(?:,|&|,? ?and\b){_ANOTHER}[)\]}}]?(?= ?(?:[.,;]|(?:or|and|are|both|together)\b|$)))",
    re.MULTILINE,
)


def likeliest_letter(distribution: Distribution) -> str | None:
    # With a space before it, as it follows "Answer:". Some tokenisers print that space as U+2581, or drop it.
    for space in (" ", "\u2581", ""):
        if offered := [letter for letter in LETTERS if space + letter in distribution]:
            return max(offered, key=lambda letter: distribution[space + letter])
    return None


def stated_letter(reply: str) -> str | None:
    """The last formal answer outside the model's thoughts. Prose counts without one, or where it corrects one."""
    text = _spoken(reply)
    formal = [match for match in _own(_FORMAL, text) if not _is_article(match)]
    in_prose, phrases = [], []
    for match in _own(_IN_PROSE, text):
        if _is_article(match) or (formal and _starts_a_phrase(match)):
            phrases.append(match)
        else:
            in_prose.append(match)
    conditional = [match for match in _own(_CONDITIONAL, text) if not _is_article(match)]
    if not (statements := formal or in_prose or conditional):
        return _bare_letter(text)
    last = statements[-1]
    if in_prose and in_prose[-1].start() >= last.end():
        if _letter(in_prose[-1]) != _letter(last) and not _CORRECTS.search(text, last.end(), in_prose[-1].end()):
            return None
        last = in_prose[-1]
    for phrase in phrases:
        # After "wait" it may as well be a new answer, followed by that option's words.
        if _letter(phrase) != _letter(last) and _CORRECTS.search(text, last.end(), phrase.end()):
            return None
    second_thought = _RETRACTED.search(text, last.end())
    return None if second_thought and second_thought[1] != _letter(last) else _letter(last)


def _spoken(reply: str) -> str:
    text = _THOUGHT_STARTS.split(_THOUGHT_ENDS.split(reply)[-1])[0][-_MAX_READ:]
    text = _SET_APART.sub(r"{\1\2}", text.replace("\r\n", "\n"))
    return _DRESSING.sub("", _BOX.sub(r"\\boxed ", text)).strip()


def _starts_a_phrase(match: re.Match[str]) -> bool:
    return bool(_PHRASE.match(match.string, match.end()))


def _is_article(match: re.Match[str]) -> bool:
    return match["capital"] == "A" and _starts_a_phrase(match) and match.string[match.end() + 1].islower()


def _own(pattern: re.Pattern[str], text: str) -> list[re.Match[str]]:
    return [match for match in pattern.finditer(text) if not _DISOWNED.search(_lead_in(match))]


def _lead_in(match: re.Match[str]) -> str:
    return _CLAUSE_END.split(match.string[max(0, match.start() - 80) : match.start()])[-1]


def _letter(match: re.Match[str]) -> str | None:
    if _NOT_ALONE.match(match.string, match.end()) or _HEDGED.search(_lead_in(match)):
        return None
    return (match["capital"] or match["small"]).upper()


def _bare_letter(text: str) -> str | None:
    lines = text.splitlines()
    # The last line of a listing of the options is no answer.
    bare = [match for line in lines if (match := _BARE.fullmatch(line))]
    if len(bare) == 1 and bare[0].string in (lines[0], lines[-1]):
        return (bare[0][1] or bare[0][2]).upper()
    return None
