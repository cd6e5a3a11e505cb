"""Asks a server many questions at temperature 0, keeping each reply so that an interruption loses none."""

import contextlib
import math
import multiprocessing
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any

import httpx
import msgspec

from tunegate.errors import InvalidError
from tunegate.model.records import Distribution
from tunegate.model.replies import finish_reason, was_aborted
from tunegate.model.versioned import FORMAT, Versioned
from tunegate.store.records import as_stored
from tunegate.system.digests import digest

TOP_TOKENS = 20
_REPLY_SECONDS = 1800
# vLLM refuses more, as OpenAI's API does. Replies are cut at the others here.
_MAX_STOP_STRINGS = 4


class Reply(Versioned, kw_only=True, frozen=True):
    request: str  # its hash
    text: str
    distribution: Distribution = {}
    finish_reason: str = ""


def next_token(prompt: str) -> dict[str, Any]:
    return {"prompt": prompt, "max_tokens": 1, "logprobs": TOP_TOKENS}


@dataclass(frozen=True)
class Asker:
    client: httpx.Client
    fields: dict[str, Any]  # the model's name, and whatever else this server needs
    journal: Path
    concurrency: int
    progress: Callable[[int, int], None]
    encode: Callable[[str], str | list[int]] = str  # gives a text prompt in the form that the server should get
    respondent: str = ""  # stands for the arm. What the journal has from another one is asked again

    def ask(self, requests: Sequence[dict[str, Any]]) -> list[Reply]:
        replies, keys, unasked = self._journalled(), [], []
        for number, request in enumerate(requests):
            if "prompt" in request:
                request = request | {"prompt": self.encode(request["prompt"])}
            keys.append(digest([number, request, self.respondent]))
            if keys[-1] not in replies:
                unasked.append((keys[-1], request))
        pending = len(unasked)
        # Python waits at exit for an executor's threads, and so for a reply that may never come. Not for this pool's.
        with ThreadPool(self.concurrency) as pool, self.journal.open("ab", buffering=0) as journal:
            arrivals = pool.imap_unordered(lambda question: self._one(*question), unasked)
            while pending:
                self.progress(len(keys) - pending, len(keys))
                try:
                    reply = arrivals.next(timeout=0.5)
                except multiprocessing.TimeoutError:
                    continue
                pending -= 1
                replies[reply.request] = reply
                if not was_aborted(reply.finish_reason):
                    # The line break comes first, to close a line that a crash cut short.
                    journal.write(b"\n" + msgspec.json.encode(as_stored(reply)))
        if aborted := sum(was_aborted(replies[key].finish_reason) for key in keys):
            raise InvalidError(f"{aborted} of {len(keys)} requests were aborted by the server, and are no answers")
        return [replies[key] for key in keys]

    def _journalled(self) -> dict[str, Reply]:
        if not self.journal.exists():
            return {}
        replies = {}
        for line in self.journal.read_bytes().split(b"\n"):
            with contextlib.suppress(msgspec.DecodeError, UnicodeError):
                if (reply := msgspec.json.decode(line, type=Reply)).format <= FORMAT:
                    replies[reply.request] = reply
        return replies

    def _one(self, key: str, request: dict[str, Any]) -> Reply:
        route = "/v1/chat/completions" if "messages" in request else "/v1/completions"
        body = {**self.fields, "temperature": 0, **request}
        body.pop("stop", None)
        if stops := _stop_strings(request):
            body["stop"] = stops[:_MAX_STOP_STRINGS]
        try:
            response = self.client.post(route, json=body, timeout=_REPLY_SECONDS)
        except httpx.HTTPError as error:
            raise InvalidError(f"a request failed: {type(error).__name__}: {error}") from error
        if response.status_code != 200:
            raise InvalidError(f"a request failed: HTTP {response.status_code}: {response.text[:300]}")
        return read_reply(key, request, response.content)


def read_reply(key: str, request: dict[str, Any], body: bytes) -> Reply:
    try:
        choice = msgspec.json.decode(body)["choices"][0]
        reason = finish_reason(choice.get("finish_reason"))
        if was_aborted(reason):
            return Reply(request=key, text="", finish_reason=reason)
        text = _text(choice["message"]["content"] if "messages" in request else choice["text"])
        distribution = _distribution(choice["logprobs"]) if "logprobs" in request else {}
    except (msgspec.DecodeError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        wanted = "its text, or the `logprobs` that were asked for" if "logprobs" in request else "its text"
        raise InvalidError(f"a reply lacks {wanted}: {body[:300].decode(errors='replace')}") from error
    if ends := [text.index(stop) for stop in _stop_strings(request) if stop in text]:
        text, reason = text[: min(ends)], "stop"
    return Reply(request=key, text=text, distribution=distribution, finish_reason=reason)


def _stop_strings(request: dict[str, Any]) -> list[str]:
    """An lm-eval task may give one for a list, or an empty one, which vLLM refuses."""
    stops = request.get("stop") or []
    if isinstance(stops, str):
        return [stops]
    return [stop for stop in stops if stop]


def _text(content: Any) -> str:
    """Content may be a list of typed parts, of which some are thoughts."""
    if isinstance(content, list):
        return "".join(piece["text"] for piece in content if piece["type"] == "text")
    return msgspec.convert(content, str | None) or ""


def _distribution(logprobs: dict[str, Any]) -> Distribution:
    if "content" in logprobs:  # llama.cpp
        pairs = [(entry["token"], entry["logprob"]) for entry in logprobs["content"][0]["top_logprobs"]]
    else:
        pairs = list(logprobs["top_logprobs"][0].items())
    if not pairs:
        raise LookupError
    probabilities: Distribution = {}
    for token, logprob in msgspec.convert(pairs, list[tuple[str, float]]):
        probabilities[token] = float(f"{probabilities.get(token, 0) + math.exp(min(0, logprob)):.5g}")
    return probabilities
