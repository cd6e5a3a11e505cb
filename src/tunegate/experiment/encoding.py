"""The form in which an arm gets a task's text prompts."""

from functools import cached_property

from tunegate.experiment.deployment import Deployment
from tunegate.load import natural

_SAMPLE = "Good morning"


class PromptEncoder:
    """Sends text, unless the server would then leave out the model's BOS. Without it, Gemma-4 degenerates."""

    def __init__(self, deployment: Deployment) -> None:
        self._deployment = deployment

    def __call__(self, prompt: str) -> str | list[int]:
        return self._deployment.watched(lambda: self._encoded(prompt))

    def _encoded(self, prompt: str) -> str | list[int]:
        if (bos := self._missing_bos) is None:
            return prompt
        with self._deployment.engine_client() as client:
            tokens = natural.tokens_of(client, self._deployment.model, prompt, special=False)
        # A task's prompt may spell BOS out itself.
        return tokens if tokens[0] == bos else [bos, *tokens]

    @cached_property
    def _missing_bos(self) -> int | None:
        model = self._deployment.model
        with self._deployment.engine_client() as client:
            try:
                first = natural.tokens_of(client, model, _SAMPLE, special=True)[0]
            except natural.NoTokeniserError:
                return None
            bos = natural.bos_of(client, model)
        return None if bos == first else bos
