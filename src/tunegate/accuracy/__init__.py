"""Questions put to a running server: MMLU and other lm-eval tasks, and the drift probe."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

from tunegate.accuracy import drift, mmlu
from tunegate.accuracy.asker import Asker
from tunegate.errors import UnavailableError
from tunegate.model.cases import Task
from tunegate.model.records import Evaluation


def checks(task: Task) -> list[Callable[[], None]]:
    """Each fetches nothing, and raises as `prepare` would."""
    if task.name == "drift":
        return []
    if task.name == "mmlu":
        return [partial(_require_lm_eval, task), mmlu.check]
    return [partial(_require_lm_eval, task)]


def _require_lm_eval(task: Task) -> None:
    if not find_spec("lm_eval"):
        raise UnavailableError(f"{task.name} needs lm-eval: install tunegate's `accuracy` extra.")


def prepare(task: Task) -> Callable[[Asker], Evaluation]:
    """Load the questions now, so that missing data shows before an engine is started."""
    if task.name == "drift":
        return drift.evaluate
    _require_lm_eval(task)
    questions = mmlu.draw(mmlu.load(), task.n, task.seed) if task.name == "mmlu" else None
    from tunegate.accuracy import harness  # lm-eval takes seconds to import

    return harness.mmlu_task(task, questions) if questions else harness.named_task(task)
