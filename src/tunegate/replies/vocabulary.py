"""A server's tokens, for putting a reply that came as text back into the ids that were generated."""

from collections.abc import Sequence
from contextlib import suppress

import httpx

from tunegate.errors import InvalidError
from tunegate.load.job import Exchange
from tunegate.load.natural import chat_tokens_of, tokens_of
from tunegate.model.replies import hit_the_limit

# Text goes behind one of these, or a tokenizer would treat it as the start of a sentence.
_ANCHORS = ("0", "\n")
# No server need have these routes. Without them, less of a reply is scored.
_REFUSALS = (InvalidError, httpx.HTTPError)


class Vocabulary:
    """Every result is checked against the count of tokens that the server gave when it wrote the reply."""

    def __init__(self, client: httpx.Client, model: str) -> None:
        self._client, self._model = client, model
        self._ids: dict[str, list[int]] = {}
        self._texts: dict[int, str] = {}

    def prompt_ids(self, exchange: Exchange, prompt: object) -> list[int]:
        """Empty if they cannot be had."""
        ids = []
        with suppress(*_REFUSALS):
            if isinstance(prompt, str):
                ids = tokens_of(self._client, self._model, prompt, special=True)
            elif exchange.is_chat:
                options = {"chat_template_kwargs": exchange.fields.get("chat_template_kwargs") or {}}
                ids = chat_tokens_of(self._client, self._model, {"messages": prompt, **options})
            elif isinstance(prompt, list):
                return prompt
        return ids if len(ids) == exchange.timing.input_tokens else []

    def reply_ids(self, exchange: Exchange) -> list[int]:
        """Empty if they cannot be had, as when a token printed as nothing."""
        pieces, count = exchange.reply.answer, exchange.timing.output_tokens or 0
        # The token that ends a reply is counted, and not shown.
        counts = {count} if hit_the_limit(exchange.timing.finish_reason) else {count, count - 1}
        # A model may spell a word in other tokens than its tokenizer would, and only the pieces show that.
        ways = [pieces] if len(pieces) in counts else [["".join(pieces)], pieces]
        with suppress(*_REFUSALS):
            for texts in ways:
                ids = [token for text in texts for token in self._ids_of(text)]
                if len(ids) in counts:
                    return ids
        return []

    def token_text(self, token: int) -> str | None:
        if token not in self._texts:
            anchor = self._ids_of(_ANCHORS[0])
            before, after = self.text_of(anchor), self.text_of([*anchor, token])
            if before is None or after is None:
                return None
            self._texts[token] = after[len(before) :]
        return self._texts[token]

    def text_of(self, ids: Sequence[int]) -> str | None:
        """None if the server does not tell."""
        body = {"model": self._model, "tokens": ids, "skip_special_tokens": False}
        with suppress(ValueError, *_REFUSALS):
            response = self._client.post("/detokenize", json=body)
            match response.is_success and response.json():
                case {"prompt": str(text)} | {"content": str(text)} | {"text": str(text)}:
                    return text
        return None

    def _ids_of(self, text: str) -> list[int]:
        if text not in self._ids:
            self._ids[text] = ids = self._tokenised(text)
            if len(ids) == 1:
                self._texts[ids[0]] = text
        return self._ids[text]

    def _tokenised(self, text: str) -> list[int]:
        for anchor in () if text in _ANCHORS else _ANCHORS:
            head = self._ids_of(anchor)
            ids = tokens_of(self._client, self._model, anchor + text, special=False)
            if ids[: len(head)] == head:
                return ids[len(head) :]
        return tokens_of(self._client, self._model, text, special=False)
