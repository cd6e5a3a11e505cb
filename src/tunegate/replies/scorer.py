"""Has a server score a reply: it gets the prompt and what was written so far, alone and greedy, and goes on.

Comparing texts would not do. A healthy engine breaks near ties otherwise under load, and then writes other words.
"""

import random
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import httpx
import msgspec

from tunegate.errors import InvalidError
from tunegate.load.job import Exchange
from tunegate.load.messages import body_fields
from tunegate.load.stream import server_words
from tunegate.model.replies import Parting, ScoredReply
from tunegate.replies import excerpts
from tunegate.replies.notebook import digest_of
from tunegate.replies.steps import TOP_TOKENS, Step, read_steps
from tunegate.replies.vocabulary import Vocabulary
from tunegate.system.digests import digest

# Tokens at the start of a reply, at a seeded place within it, and at its end.
_WINDOW, _WINDOWS = 16, 3
# A sampled reply leaves the greedy path at about every other token, and each time takes a request.
_SAMPLED_WINDOW = 4
# After so many tokens that the scorer did not pick, a reply has shown what it is.
_MAX_PARTINGS = 8
_SHOWN_TOKENS = 12
_REPLY_SECONDS = 1800
_SPECIAL = re.compile(r"<.+>|\[/?[A-Z_]+\]")
_UNSEEN = "\0unseen"  # no token of any vocabulary
_SAMPLING = {"temperature", "top_p", "top_k", "min_p", "seed"}
_OF_THE_STREAM = {"stream", "stream_options", "logprobs", "top_logprobs", "max_completion_tokens"}
# Any other field, such as a grammar or a penalty, may count on where the reply began.
_STATELESS = {*_SAMPLING, *_OF_THE_STREAM, "model", "ignore_eos", "chat_template_kwargs", "user", "stop"}


class RefusedError(InvalidError):
    """The server gave no log-probabilities. Its own words are kept apart, since they may quote the prompt."""

    def __init__(self, what: str, words: str = "") -> None:
        super().__init__(what)
        self.words = words


@dataclass(frozen=True)
class _Mark:
    context: str  # a digest of all that came before
    position: int
    written: str
    step: Step
    shared: str  # the text just before it
    onward: str  # the text from it on


@dataclass
class Scorer:
    client: httpx.Client
    vocabulary: Vocabulary
    engine_fields: Mapping[str, Any]  # for every request
    cold_fields: Mapping[str, Any]  # for one that must not use the cache
    flush: Callable[[], None]
    known: dict[str, Step]  # by context. It gains those that are asked for
    has_answered: bool = False
    _is_cold: bool = True

    def score(self, exchange: Exchange, writers_own: Mapping[str, Step], *, is_private: bool) -> ScoredReply:
        """`writers_own` are the steps of the arm that wrote the reply, if that is another."""
        self._is_cold = True
        is_greedy = exchange.is_greedy
        gaps, distances, worst, largest = [], [], None, 0.0
        for mark in self._marks(exchange, _WINDOW if is_greedy else _SAMPLED_WINDOW):
            gaps.append(mark.step.gap(mark.written) if is_greedy else mark.step.surprise(mark.written))
            size = gaps[-1]
            if mark.context in writers_own:
                distances.append(mark.step.distance(writers_own[mark.context]))
                size = max(size, distances[-1])
            # The first of several that are about as bad, since the others may follow from it.
            if size > 2 * largest:
                worst, largest = mark, size
        return ScoredReply(
            digest=digest_of(exchange),
            is_greedy=is_greedy,
            gaps=[round(gap, 4) for gap in gaps],
            distances=[round(distance, 5) for distance in distances],
            parting=self._parting(exchange, worst, is_private=is_private) if worst else None,
        )

    def _marks(self, exchange: Exchange, window: int) -> Iterator[_Mark]:
        prompt, reply = msgspec.json.decode(exchange.prompt), exchange.reply
        if reply.calls and not reply.reasoning:
            return  # a parser has taken the tokens apart
        if exchange.fields.keys() <= _STATELESS and not reply.reasoning:
            prompt_ids = self.vocabulary.prompt_ids(exchange, prompt)
            reply_ids = prompt_ids and self.vocabulary.reply_ids(exchange)
            if reply_ids and self.vocabulary.token_text(reply_ids[0]) is not None:
                yield from self._along(exchange, prompt_ids, reply_ids, window)
                return
        yield from self._until_they_part(exchange, prompt, window)

    def _along(self, exchange: Exchange, prompt: list[int], reply: list[int], window: int) -> Iterator[_Mark]:
        """Where the scorer picks another token, the written one is put in its place."""
        asked = {name: value for name, value in exchange.fields.items() if name in ("model", "ignore_eos")}
        fields, stem = body_fields(self.engine_fields, asked), digest([prompt, asked])
        for places in _windows(len(reply), window, random.Random(digest_of(exchange))):
            ahead: list[Step] = []
            partings = 0
            for place in places:
                context = digest([stem, reply[:place]])
                if not ahead and context not in self.known:
                    body = fields | {"prompt": prompt + reply[:place], "max_tokens": min(window, places.stop - place)}
                    ahead, _ = self._ask("/v1/completions", body | {"logprobs": TOP_TOKENS})
                if ahead:
                    self.known[context] = ahead.pop(0)
                if context not in self.known:
                    break  # the scorer ended its reply at once
                step = self.known[context]
                written = step.as_listed(self.vocabulary.token_text(reply[place]) or "")
                # Text does not tell apart the tokens that are parts of a character.
                is_readable = bool(written) and "\ufffd" not in written
                if is_readable:
                    yield _Mark(context, place + 1, written, step, *self._around(reply, place))
                if not (is_readable and step.picked == written):
                    ahead, partings = [], partings + 1
                if partings == _MAX_PARTINGS:
                    break

    def _around(self, reply: list[int], place: int) -> Iterator[str]:
        for ids in (reply[max(0, place - _SHOWN_TOKENS) : place], reply[place : place + _SHOWN_TOKENS]):
            yield "".join(self.vocabulary.token_text(token) or "" for token in ids)

    def _until_they_part(self, exchange: Exchange, prompt: object, window: int) -> Iterator[_Mark]:
        """The same request again, which any server takes. Nothing after the first other token can be compared."""
        text, done = "".join(exchange.reply.reasoning or exchange.reply.answer).lstrip(), ""
        for position, (context, step) in enumerate(self._steps_again(exchange, prompt, window), 1):
            rest = text[len(done) :]
            # A parser hides a special token, so the text cannot show whether it was written.
            if not step.picked or "\ufffd" in step.picked or _SPECIAL.fullmatch(step.picked.strip()):
                return
            if not rest:
                # Tokens were counted that print as nothing, such as the padding that follows a NaN.
                if exchange.reply.reasoning or position >= (exchange.timing.output_tokens or 0):
                    return
                if step.picked.strip():
                    yield _Mark(context, position, _UNSEEN, step, done[-60:], "")
                continue
            tokens = {token if done else token.lstrip(): token for token in reversed(step.logprobs)}
            picked = step.picked if done else step.picked.lstrip()
            fitting = [shown for shown in tokens if shown and rest.startswith(shown)]
            # The last token of a text may have lost its end to a parser.
            is_picked = rest.startswith(picked) or picked.startswith(rest)
            written = step.picked if is_picked else rest
            if fitting and not is_picked:
                written = max((tokens[shown] for shown in fitting), key=step.logprobs.__getitem__)
            yield _Mark(context, position, written, step, done[-60:], rest[:100])
            if not is_picked:
                return
            done += picked

    def _steps_again(self, exchange: Exchange, prompt: object, window: int) -> Iterator[tuple[str, Step]]:
        """From the first token of the text that the server shows."""
        stem = digest([prompt, exchange.fields])
        if stem not in self.known:
            fields = {name: value for name, value in exchange.fields.items() if name not in _SAMPLING | _OF_THE_STREAM}
            body = body_fields(self.engine_fields, fields)
            body["max_tokens"] = min(_WINDOWS * window, exchange.timing.asked_output)
            if exchange.is_chat:
                body |= {"messages": prompt, "logprobs": True, "top_logprobs": TOP_TOKENS}
                steps, shown = self._ask("/v1/chat/completions", body)
            else:
                steps, shown = self._ask("/v1/completions", body | {"prompt": prompt, "logprobs": TOP_TOKENS})
            context = stem
            for step in _from_the_start_of(shown, steps):
                self.known[context] = step
                context = digest([context, step.picked])
        context = stem
        while context in self.known:
            yield context, self.known[context]
            context = digest([context, self.known[context].picked])

    def _ask(self, route: str, body: dict[str, Any]) -> tuple[list[Step], str]:
        if self._is_cold:
            self.flush()
            body, self._is_cold = {**self.cold_fields, **body}, False
        try:
            response = self.client.post(route, json=body, timeout=_REPLY_SECONDS)
        except (httpx.NetworkError, httpx.ProtocolError) as error:
            raise RefusedError(f"it dropped the request: {error}") from error
        if not response.is_success:
            raise RefusedError(f"HTTP {response.status_code}", server_words(response.content))
        steps, shown = read_steps(response.content)
        if not (steps or self.has_answered):
            raise RefusedError("its replies have none")
        self.has_answered = True
        return steps, shown

    def _parting(self, exchange: Exchange, mark: _Mark, *, is_private: bool) -> Parting:
        return Parting(
            prompt=excerpts.prompt_end(exchange, self.vocabulary),
            position=mark.position,
            shared=excerpts.of_a_reply(exchange, mark.shared),
            written=excerpts.of_a_reply(exchange, mark.onward),
            expected=excerpts.of_a_reply(exchange, mark.step.following),
            is_private=is_private,
        )


def _windows(length: int, window: int, draw: random.Random) -> list[range]:
    if length <= _WINDOWS * window:
        return [range(length)]
    starts = (0, draw.randint(window, length - 2 * window), length - window)
    return [range(start, start + window) for start in starts]


def _from_the_start_of(shown: str, steps: list[Step]) -> list[Step]:
    """A parser hides the tokens that open a thought. Empty if the text cannot be found among the tokens."""
    opening = shown.strip()[:8]
    for place, step in enumerate(steps):
        if opening and step.picked.strip() and step.following.lstrip().startswith(opening):
            return steps[place:]
    return []
