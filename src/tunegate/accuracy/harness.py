"""Runs tasks through lm-eval. It builds the prompts and scores the replies; the Asker does the asking."""

import logging
import random
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any
from unittest.mock import patch

from tunegate.accuracy import protocols
from tunegate.accuracy.asker import Asker, Reply, digest, next_token
from tunegate.accuracy.letters import stated_letter
from tunegate.accuracy.mmlu import Question
from tunegate.errors import InputError, UnavailableError, unknown
from tunegate.model.cases import Task
from tunegate.model.records import Answer, Evaluation
from tunegate.model.replies import hit_the_limit
from tunegate.system import site

with warnings.catch_warnings(action="ignore"):
    import datasets
    from lm_eval import evaluator
    from lm_eval.api.model import LM
    from lm_eval.api.task import ConfigurableTask
    from lm_eval.models.utils import normalize_gen_kwargs
    from lm_eval.tasks import TaskManager

logging.getLogger("lm_eval").setLevel(logging.ERROR)

_MAX_STORED_REPLY = 4000
_NOT_PARSED = "[invalid]"  # what lm-eval's filters give


class _Server(LM):  # type: ignore[misc]
    def __init__(
        self,
        asker: Asker,
        request: Callable[[str, dict[str, Any]], dict[str, Any]],
        read: Callable[[Reply], str],
    ) -> None:
        super().__init__()
        self._asker, self._request, self._read = asker, request, read
        self.requests: list[dict[str, Any]] = []
        self.replies: list[Reply] = []

    def was_cut_off(self, number: int, task: Task) -> bool:
        """By our limit or by the context. A limit that an lm-eval task sets itself is part of how that task scores."""
        request = self.requests[number]
        is_ours = "messages" in request or ("logprobs" not in request and request["max_tokens"] == task.max_tokens)
        return is_ours and hit_the_limit(self.replies[number].finish_reason)

    def generate_until(self, requests: Sequence[Any]) -> list[str]:
        self.requests = [self._request(*request.args) for request in requests]
        self.replies = self._asker.ask(self.requests)
        return [self._read(reply) for reply in self.replies]

    def loglikelihood(self, requests: Sequence[Any]) -> None:
        raise InputError("Only generative tasks can be run: llama.cpp gives no prompt log-probabilities.")

    loglikelihood_rolling = loglikelihood


def _evaluate(server: _Server, asked: Task, task: Any, rows: Sequence[int], ids: Sequence[str]) -> Evaluation:
    name = task.config.task
    task.set_fewshot_seed(seed=0)  # each arm must get the same examples
    # The Asker shows the progress.
    with warnings.catch_warnings(action="ignore"), patch("lm_eval.api.task.tqdm", lambda items, **_: items):
        logged = evaluator.evaluate(
            server, {"tasks": {name: task}, "groups": {}}, samples={name: list(rows)}, bootstrap_iters=0
        )["samples"][name]
    answers = []
    # The samples of the task's first filter come first.
    for number, (question, sample, reply) in enumerate(zip(ids, logged, server.replies, strict=False)):
        metric, choice = sample["metrics"][0], str(sample["filtered_resps"][0]).strip()
        if sample[metric] not in (0, 1):
            raise InputError(f"The first metric of {name}, {metric}, is not 0 or 1 for each question.")
        cut_off = server.was_cut_off(number, asked)
        answers.append(
            Answer(
                id=question,
                correct=bool(sample[metric]) and not cut_off,
                choice=choice[:200] if choice not in ("", _NOT_PARSED) and not cut_off else None,
                cut_off=cut_off,
                expected=str(sample["target"])[-200:],
                reply=reply.text[-_MAX_STORED_REPLY:],
                distribution=reply.distribution,
            )
        )
    protocol = digest([ids, server.requests, [answer.expected for answer in answers]])
    return Evaluation(protocol=protocol, chance=_commonest_share(answers, asked), answers=answers)


def _commonest_share(answers: Sequence[Answer], task: Task) -> float:
    """What always giving the commonest answer would score."""
    counts = Counter(answer.expected for answer in answers)
    # A task that checks replies by rules, such as IFEval, has one dummy target for every question.
    if len(counts) == 1 and task.name != "mmlu":
        return 0
    return max(counts.values()) / len(answers)


def mmlu_task(task: Task, questions: Sequence[Question]) -> Callable[[Asker], Evaluation]:
    quick = task.protocol == "one-token"
    word = protocols.one_token_prompt if quick else protocols.reasoning_prompt
    rows = datasets.Dataset.from_list([{"prompt": word(question), "answer": question.answer} for question in questions])
    built = ConfigurableTask(
        config={
            "task": "tunegate_mmlu",
            "custom_dataset": lambda **_: {"test": rows},
            "test_split": "test",
            "output_type": "generate_until",
            "doc_to_text": "prompt",
            "doc_to_target": "answer",
            "generation_kwargs": {"until": []},
            "process_results": lambda doc, results: {"acc": int(results[0] == doc["answer"])},
            "metric_list": [{"metric": "acc", "aggregation": "mean", "higher_is_better": True}],
        }
    )

    def request(prompt: str, _: dict[str, Any]) -> dict[str, Any]:
        chat = {"messages": [{"role": "user", "content": prompt}], "max_tokens": task.max_tokens}
        return next_token(prompt) if quick else chat

    def read(reply: Reply) -> str:
        letter = protocols.likeliest_letter(reply.distribution) if quick else stated_letter(reply.text)
        return letter or _NOT_PARSED

    ids = [question.id for question in questions]
    return lambda asker: _evaluate(_Server(asker, request, read), task, built, range(len(ids)), ids)


@cache
def _catalogue(folder: str | None) -> Any:
    return TaskManager(include_path=folder)


def named_task(task: Task) -> Callable[[Asker], Evaluation]:
    folder = site.path("TASKS")
    catalogue = _catalogue(str(folder) if folder else None)
    if task.name not in catalogue.all_subtasks:
        raise unknown("lm-eval task (groups are not supported)", task.name, catalogue.all_subtasks)
    try:
        with warnings.catch_warnings(action="ignore"):
            (built,) = catalogue.load(task.name)["tasks"].values()
    except Exception as error:  # whatever the task's own data loader raises
        raise UnavailableError(
            f"The data of {task.name} could not be loaded ({str(error)[:200]}). "
            "Set TUNEGATE_TASKS to a folder with a task file that reads local data."
        ) from error
    if built.OUTPUT_TYPE != "generate_until" or built.config.repeats != 1:
        raise InputError(f"{task.name} is not a generative task with one reply for each question.")
    if task.n > len(built.eval_docs):
        raise InputError(f"n is {task.n}, and {task.name} has only {len(built.eval_docs)} questions.")
    # Sorted, or lm-eval mislabels them.
    rows = sorted(random.Random(task.seed).sample(range(len(built.eval_docs)), task.n))

    def request(prompt: str, options: dict[str, Any]) -> dict[str, Any]:
        limit = min(task.max_tokens, normalize_gen_kwargs(options)["max_gen_toks"])
        return {"prompt": prompt, "max_tokens": limit, "stop": options.get("until", [])}

    ids = [str(row) for row in rows]
    return lambda asker: _evaluate(_Server(asker, request, lambda reply: reply.text), task, built, rows, ids)
