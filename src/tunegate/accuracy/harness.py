"""Runs tasks through lm-eval. It builds the prompts and scores the replies; the Asker does the asking."""

import logging
import random
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any
from unittest.mock import patch

from tunegate.accuracy.asker import Asker, Reply, next_token
from tunegate.accuracy.letters import likeliest_letter, stated_letter
from tunegate.accuracy.mmlu import Question
from tunegate.errors import InputError, UnavailableError, unknown
from tunegate.model.cases import Task
from tunegate.model.records import Answer, Evaluation
from tunegate.model.replies import hit_the_limit
from tunegate.system import site
from tunegate.system.digests import digest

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
    def __init__(self, asker: Asker, task: Task) -> None:
        super().__init__()
        self._asker, self._task = asker, task
        self.requests: list[dict[str, Any]] = []
        self.replies: list[Reply] = []

    def generate_until(self, requests: Sequence[Any]) -> list[str]:
        self.requests = [self._request(*request.args) for request in requests]
        self.replies = self._asker.ask(self.requests)
        return list(map(self._read, self.replies))

    def _request(self, prompt: str, options: dict[str, Any]) -> dict[str, Any]:
        task = self._task
        if task.name != "mmlu":
            limit = min(task.max_tokens, normalize_gen_kwargs(options)["max_gen_toks"])
            return {"prompt": prompt, "max_tokens": limit, "stop": options.get("until", [])}
        if task.protocol == "one-token":
            return next_token(prompt)
        return {"messages": [{"role": "user", "content": prompt}], "max_tokens": task.max_tokens}

    def _read(self, reply: Reply) -> str:
        if self._task.name != "mmlu":
            return reply.text
        if self._task.protocol == "one-token":
            return likeliest_letter(reply.distribution) or _NOT_PARSED
        return stated_letter(reply.text) or _NOT_PARSED

    def loglikelihood(self, requests: Sequence[Any]) -> None:
        raise InputError("Only generative tasks can be run: llama.cpp gives no prompt log-probabilities.")

    loglikelihood_rolling = loglikelihood


def _evaluate(asked: Task, task: Any, rows: Sequence[int], ids: Sequence[str], asker: Asker) -> Evaluation:
    server, name = _Server(asker, asked), task.config.task
    task.set_fewshot_seed(seed=0)  # each arm must get the same examples
    # The Asker shows the progress.
    with warnings.catch_warnings(action="ignore"), patch("lm_eval.api.task.tqdm", lambda items, **_: items):
        logged = evaluator.evaluate(
            server, {"tasks": {name: task}, "groups": {}}, samples={name: list(rows)}, bootstrap_iters=0
        )["samples"][name]
    answers = []
    # The samples of the task's first filter come first.
    for question, sample, request, reply in zip(ids, logged, server.requests, server.replies, strict=False):
        metric, choice = sample["metrics"][0], str(sample["filtered_resps"][0]).strip()
        if sample[metric] not in (0, 1):
            raise InputError(f"The first metric of {name}, {metric}, is not 0 or 1 for each question.")
        # By our limit or by the context. A limit that an lm-eval task sets itself is part of how that task scores.
        is_our_limit = "logprobs" not in request and request["max_tokens"] == asked.max_tokens
        cut_off = is_our_limit and hit_the_limit(reply.finish_reason)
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
    word = Question.one_token_prompt if task.protocol == "one-token" else Question.reasoning_prompt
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
    return partial(_evaluate, task, built, range(len(questions)), [question.id for question in questions])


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
    return partial(_evaluate, task, built, rows, list(map(str, rows)))
