"""A task's questions, which are put to an arm once."""

from collections.abc import Iterable
from functools import cached_property

from tunegate.accuracy.asker import Asker
from tunegate.errors import InvalidError, LaunchError
from tunegate.experiment.deployment import Deployment
from tunegate.experiment.launching import Launcher, Stage
from tunegate.experiment.probes.base import Probe
from tunegate.hosts.slicing import Lane
from tunegate.load import natural
from tunegate.model.records import Evaluation
from tunegate.store.records import as_stored
from tunegate.system.digests import digest

_SAMPLE = "Good morning"


class Questions(Probe):
    @staticmethod
    def names(stage: Stage) -> Iterable[str]:
        return [task.name for task in stage.case.tasks]

    def run(self, launcher: Launcher, lane: Lane | None) -> None:
        if self.name not in launcher.tasks:
            return
        stage, deployment = self.stage, launcher.deployment

        def progress(done: int, total: int) -> None:
            deployment.check_alive()
            deployment.progress(f"{self.name} {done}/{total}")

        concurrency = next(task.concurrency for task in stage.case.tasks if task.name == self.name)
        fields = {"model": deployment.model, **deployment.engine.request_fields}
        journal = stage.folder / f"{launcher.arm}.{self.name}.replies.jsonl"
        respondent = digest(as_stored(launcher.record))  # without its secrets, which this digest would not guard
        with deployment.client() as client:
            try:
                asker = Asker(client, fields, journal, concurrency, progress, _PromptEncoder(deployment), respondent)
                evaluation = stage.tasks[self.name](asker)
            except LaunchError:
                raise
            except InvalidError as error:
                deployment.check_alive_soon()
                evaluation = Evaluation(protocol="", problems=[str(error)])
        launcher.evaluations[self.name] = evaluation


class _PromptEncoder:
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
