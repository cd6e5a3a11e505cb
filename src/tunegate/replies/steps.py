"""One step of greedy decoding, as a server reports it: the token that it picked, and the likeliest others."""

import math
from dataclasses import dataclass

import msgspec

TOP_TOKENS = 20
# A sampler at a temperature of 1 goes this far into the tail for one token in 50.
_USUAL_SURPRISE = 4


@dataclass(frozen=True)
class Step:
    picked: str
    logprobs: dict[str, float]  # of the picked token too
    following: str  # the text from here to the end of the scorer's reply

    def logprob_of(self, token: str) -> float:
        """A token that is not listed is at most as likely as the last that is."""
        return self.logprobs.get(token, min(self.logprobs.values()))

    def as_listed(self, token: str) -> str:
        """Some servers list every token without the space before it."""
        keeps_spaces = any(listed.startswith(" ") and listed.strip() for listed in self.logprobs)
        return token if keeps_spaces or token in self.logprobs else token.removeprefix(" ")

    def gap(self, written: str) -> float:
        """A penalty or a ban can make the scorer pick the less likely of the two, and that is a difference too."""
        return abs(self.logprobs[self.picked] - self.logprob_of(written))

    def surprise(self, written: str) -> float:
        """For a token that was sampled: how much further out in the tail it lies than a sampler usually goes."""
        own = self.logprob_of(written)
        likelier = sum(math.exp(logprob) for logprob in self.logprobs.values() if logprob > own)
        tail = max(1 - likelier, math.exp(own), 1e-30)
        return max(0, -math.log(tail) - _USUAL_SURPRISE)

    def distance(self, other: "Step") -> float:
        """The mean of the two Kullback-Leibler divergences, over the tokens that either lists."""
        total = 0.0
        for token in self.logprobs.keys() | other.logprobs.keys():
            ours, theirs = self.logprob_of(token), other.logprob_of(token)
            total += (math.exp(ours) - math.exp(theirs)) * (ours - theirs)
        return total / 2


class _Token(msgspec.Struct):
    token: str
    logprob: float | None = None  # None stands for minus infinity
    top_logprobs: list["_Token"] = []


class _Logprobs(msgspec.Struct):
    content: list[_Token] | None = None  # in chat, and always in llama.cpp
    tokens: list[str] = []
    token_logprobs: list[float | None] = []
    top_logprobs: list[dict[str, float | None] | None] | None = None


class _Message(msgspec.Struct):
    content: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None


class _Choice(msgspec.Struct):
    text: str | None = None
    message: _Message = msgspec.field(default_factory=_Message)
    logprobs: _Logprobs | None = None


class _Completion(msgspec.Struct):
    choices: list[_Choice]


def read_steps(body: bytes) -> tuple[list[Step], str]:
    """The steps of a completion, and the first text that it shows. No steps if it lacks log-probabilities."""
    try:
        (choice,) = msgspec.json.decode(body, type=_Completion).choices
    except (msgspec.DecodeError, ValueError, RecursionError):
        return [], ""
    tokens, steps = _tokens_in(choice.logprobs or _Logprobs()), []
    for place, token in enumerate(tokens):
        logprobs: dict[str, float] = {}
        for entry in (*token.top_logprobs, token):
            if entry.logprob is not None:
                logprobs[entry.token] = max(min(0, entry.logprob), logprobs.get(entry.token, -math.inf))
        if token.token not in logprobs or not token.top_logprobs:
            break
        steps.append(Step(token.token, logprobs, "".join(each.token for each in tokens[place : place + 16])))
    message = choice.message
    return steps, choice.text or message.reasoning or message.reasoning_content or message.content or ""


def _tokens_in(logprobs: _Logprobs) -> list[_Token]:
    if logprobs.content is not None:
        return logprobs.content
    tokens = []
    for token, logprob, top in zip(logprobs.tokens, logprobs.token_logprobs, logprobs.top_logprobs or (), strict=False):
        tokens.append(_Token(token, logprob, [_Token(*entry) for entry in (top or {}).items()]))
    return tokens
