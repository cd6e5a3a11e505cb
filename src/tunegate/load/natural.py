"""Natural text as the server's own tokens, so that prompts of an exact length can be cut from it."""

from collections.abc import Mapping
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
    reply = _post(client, {"model": model, "messages": turns})
    if reply.is_client_error or (reply.is_success and not _tokens_in(reply)):
        return None  # the model has no template, or the server applies none here
    first, *rest = _required_tokens(reply)
    return None if first in rest else first


def tokens_of(client: httpx.Client, model: str, text: str, *, special: bool) -> list[int]:
    for_llamacpp = {"content": text, "add_special": special}
    body = {"model": model, "prompt": text, "add_special_tokens": special, **for_llamacpp}
    return _required_tokens(_post(client, body))


def _post(client: httpx.Client, body: Mapping[str, object]) -> httpx.Response:
    try:
        return client.post("/tokenize", json=body)
    except httpx.HTTPError as error:
        raise InvalidError(f"the prompts need the server's /tokenize, which did not answer: {error}") from error


def _tokens_in(reply: httpx.Response) -> list[int]:
    try:
        return msgspec.json.decode(reply.content, type=_Reply).tokens
    except msgspec.DecodeError:
        return []


def _required_tokens(reply: httpx.Response) -> list[int]:
    if reply.is_success and (tokens := _tokens_in(reply)):
        return tokens
    has_stumbled = reply.status_code == 429 or (reply.is_server_error and reply.status_code != 501)
    error = InvalidError if has_stumbled else NoTokeniserError
    raise error(
        "the prompts need the server's /tokenize, which gave no tokens: "
        f"HTTP {reply.status_code}: {server_words(reply.content)}"
    )
