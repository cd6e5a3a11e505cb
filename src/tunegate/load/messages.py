"""Turns requests into the bytes that are sent. A conversation's turn carries all that was said before it."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, urlsplit

import msgspec

from tunegate.load.job import Job, Reply, Timing
from tunegate.load.traffic.base import Request

# A server takes one grammar, so the one that an adapter adds gives way to these.
_BRING_A_GRAMMAR = {"tools", "functions", "response_format", "json_schema"}
_GRAMMARS = (
    *("tools", "functions", "json_schema", "grammar", "regex", "ebnf", "structural_tag", "structured_outputs"),
    *("guided_json", "guided_regex", "guided_choice", "guided_grammar"),
)
_STOPS = ("stop", "stop_token_ids")


class Framing:
    """What all of a job's requests have in common."""

    def __init__(self, job: Job) -> None:
        self._job, self._head = job, _request_head(job)
        around_prompt = b'"messages":[%b]' if job.endpoint == "chat" else b'"prompt":%b'
        self._body = b"%b," + around_prompt + b',"max_tokens":%d}'
        self._usual = self._opening({})

    def message(self, request: Request, prompt: bytes) -> tuple[bytes, bool]:
        """The whole HTTP message, and whether its reply may end early."""
        opening, may_end_early = self._opening(request.fields) if request.fields else self._usual
        body = self._body % (opening, prompt, request.output_len)
        return b"%b%d\r\n\r\n%b" % (self._head, len(body), body), may_end_early

    def _opening(self, request_fields: Mapping[str, Any]) -> tuple[bytes, bool]:
        job = self._job
        asked = {**request_fields, **job.workload.extra_body}
        streaming = {"model": job.model, "stream": True, "stream_options": {"include_usage": True}}
        fields = streaming | body_fields(job.engine_fields, asked)
        may_end_early = _has_grammar(asked) or asked.get("ignore_eos") is False or any(map(asked.get, _STOPS))
        return msgspec.json.encode(fields)[:-1], may_end_early


def body_fields(engine_fields: Mapping[str, Any], asked: Mapping[str, Any]) -> dict[str, Any]:
    """How a reply is to be written. What the workload asks for comes before the engine's fields."""
    fields = {"temperature": 0, "ignore_eos": True, **engine_fields}
    if asked.keys() & _BRING_A_GRAMMAR:
        fields.pop("grammar", None)
    if _has_grammar(asked):
        # No token may follow a grammar's end. Made to go on, a server aborts or counts tokens that it never made.
        del fields["ignore_eos"]
    fields |= asked
    if fields.get("ignore_eos") is None:
        fields.pop("ignore_eos", None)  # for a server that refuses a field it does not know
    return fields


def _has_grammar(asked: Mapping[str, Any]) -> bool:
    return asked.get("response_format") not in (None, {}, {"type": "text"}) or any(map(asked.get, _GRAMMARS))


class Conversation:
    """The state of one session."""

    __slots__ = ("_framing", "_said", "_tokens")

    def __init__(self, framing: Framing) -> None:
        self._framing = framing
        self._said = b""
        self._tokens = 0  # in the last prompt

    def ask(self, request: Request, *, goes_on: bool) -> tuple[bytes, bytes, Timing]:
        """The whole HTTP message, the prompt in it, and what is expected of its reply."""
        added = request.prompt()
        prompt = self._said + added
        timing = Timing(request.input_len, request.output_len, own_tokens=request.own_tokens)
        message, timing.may_end_early = self._framing.message(request, prompt)
        timing.is_follow_up = bool(self._said)
        if not timing.is_follow_up:
            timing.new_share = request.new_share
        elif request.input_len:
            timing.asked_input = self._tokens + request.input_len
            timing.new_share = request.input_len / timing.asked_input
        else:
            timing.new_share = len(added) / len(prompt)
        if goes_on:
            self._said = prompt
        return message, prompt, timing

    def hear(self, timing: Timing, reply: Reply) -> None:
        """Clients drop the reasoning from a history. A reply that has nothing else stands in for its answer."""
        content = "".join(reply.answer)
        if not content.strip():
            content = reply.besides or content
        timing.left_no_history = not content
        self._said += b",%b," % msgspec.json.encode({"role": "assistant", "content": content})
        self._tokens = timing.input_tokens or 0


def _request_head(job: Job) -> bytes:
    """Up to the length of the body."""
    url = urlsplit(job.endpoint_url)
    headers = {
        "Host": url.netloc,
        "Content-Type": "application/json",
        "Accept": "text/event-stream",
        "Accept-Encoding": "identity",
    }
    if job.api_key:
        headers["Authorization"] = f"Bearer {job.api_key}"
    headers |= {name.title(): value for name, value in job.workload.headers.items()}
    lines = [f"POST {quote(url.path, safe='/%')} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items())]
    return "\r\n".join([*lines, "Content-Length: "]).encode()
