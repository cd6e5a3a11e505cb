"""The little of a prompt and its reply that a run folder keeps, to show what went wrong."""

import msgspec

from tunegate.load.job import Exchange
from tunegate.replies.vocabulary import Vocabulary
from tunegate.system.redaction import HIDDEN, redact_text

_LENGTH = 160  # characters
_PROMPT_TOKENS = 64


def prompt_end(exchange: Exchange, vocabulary: Vocabulary) -> str:
    prompt = msgspec.json.decode(exchange.prompt)
    if exchange.is_chat:
        prompt = str(prompt[-1].get("content") or "")
    elif isinstance(prompt, list):
        prompt = vocabulary.text_of(prompt[-_PROMPT_TOKENS:]) or " ".join(map(str, prompt[-_PROMPT_TOKENS:]))
    text = redact_text(prompt)
    return text if len(text) <= _LENGTH else f"...{text[-_LENGTH:]}"


def whole_text(exchange: Exchange) -> str:
    reply = exchange.reply
    calls = [f"{call.name}({''.join(call.arguments)})" for call in reply.calls.values()]
    return "".join([*reply.reasoning, *reply.answer, *calls])


def of_a_reply(exchange: Exchange, part: str) -> str:
    """A part of a secret would not be recognised later, so nothing is kept of an exchange that holds one."""
    for text in (exchange.prompt.decode(), whole_text(exchange)):
        if redact_text(text) != text:
            return HIDDEN
    return part[:_LENGTH]
