"""Natural text as the server's own tokens, so that prompts of an exact length can be cut from it."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import httpx
import msgspec

from tunegate.errors import InvalidError
from tunegate.load.job import Tokenised
from tunegate.load.stream import server_words
from tunegate.model.workloads import Workload
from tunegate.readers.texts import read_text

# Baselines do not record this text, so a change to it needs a new `prompt_kind`.
BUILT_IN = Path(__file__).with_name("natural.txt")
_SAMPLE = "Good morning"


class NoTokeniserError(InvalidError):
    """The server has no /tokenize that we can use, and asking again would not help."""


class _Reply(msgspec.Struct):
    tokens: list[int]


def text_of(workload: Workload) -> str:
    return read_text(BUILT_IN if workload.text_file is None else Path(workload.text_file).expanduser())


def tokenise(client: httpx.Client, model: str, text: str) -> Tokenised:
    # The text is a ring, and the break parts its end from its start.
    return Tokenised(tokens=tokens_of(client, model, f"{text}\n\n", special=False), bos=bos_of(client, model))


def bos_of(client: httpx.Client, model: str) -> int | None:
    plain, marked = (tokens_of(client, model, _SAMPLE, special=special) for special in (False, True))
    if marked[0] != plain[0]:
        return marked[0]
    # Some tokenizers, such as Gemma-4's, leave BOS to the chat template. Unlike the mark of a turn, it comes once.
    turns = [{"role": role, "content": _SAMPLE} for role in ("user", "assistant", "user")]
    try:
        first, *rest = _tokens(client, {"model": model, "messages": turns})
    except NoTokeniserError:
        return None  # the model has no template, or the server applies none here
    return None if first in rest else first


def tokens_of(client: httpx.Client, model: str, text: str, *, special: bool) -> list[int]:
    for_llamacpp = {"content": text, "add_special": special}
    return _tokens(client, {"model": model, "prompt": text, "add_special_tokens": special, **for_llamacpp})


def chat_tokens_of(client: httpx.Client, model: str, chat: Mapping[str, object]) -> list[int]:
    """Of a request's messages, as the model reads them before it replies."""
    with suppress(NoTokeniserError):
        return _tokens(client, {"model": model, **chat})
    reply = client.post("/apply-template", json=chat)  # llama.cpp's way
    with suppress(ValueError):
        match reply.is_success and reply.json():
            case {"prompt": str(text)}:
                return tokens_of(client, model, text, special=True)
    raise NoTokeniserError("the server does not show its chat template")


def _tokens(client: httpx.Client, body: Mapping[str, object]) -> list[int]:
    try:
        reply = client.post("/tokenize", json=body)
    except httpx.HTTPError as error:
        raise InvalidError(f"the prompts need the server's /tokenize, which did not answer: {error}") from error
    with suppress(msgspec.DecodeError):
        if reply.is_success and (tokens := msgspec.json.decode(reply.content, type=_Reply).tokens):
            return tokens
    problem = (
        "the prompts need the server's /tokenize, which gave no tokens: "
        f"HTTP {reply.status_code}: {server_words(reply.content)}"
    )
    has_stumbled = reply.status_code == 429 or (reply.is_server_error and reply.status_code != 501)
    if has_stumbled:
        raise InvalidError(problem)
    raise NoTokeniserError(problem)
