"""Checks the one-token MMLU protocol against lm-eval's own log-likelihood scoring. See docs/accuracy.md.

As a test module, it scores SmolLM2-1.7B on vLLM. As a script, it writes the same prompts as an lm-eval task.
"""

import json
import sys
from pathlib import Path

from tunegate import Arm, Case, Hardware, Task
from tunegate.accuracy import mmlu
from tunegate.plugin import case_fixture

ARM = Arm(
    "vllm",
    "HuggingFaceTB/SmolLM2-1.7B-Instruct",
    "--max-model-len 2048 --enforce-eager",
    env={"VLLM_CPU_KVCACHE_SPACE": "2"},
)
TASK = Task("mmlu", n=500, protocol="one-token", concurrency=4)
case = case_fixture(Case("smollm2", hardware=Hardware("cpu"), arms={"tuned": ARM}, tasks=[TASK]))
LOG_LIKELIHOOD_SCORE = 0.474


def test_the_one_token_form_agrees_with_log_likelihoods(case):
    assert case.tuned.answers("mmlu").score_about(LOG_LIKELIHOOD_SCORE, within=0.02)


def write_task(folder: Path) -> None:
    folder.mkdir(parents=True)
    with (folder / "questions.jsonl").open("w") as file:
        for each in mmlu.draw(mmlu.load(), TASK.n, TASK.seed):
            row = {"id": each.id, "prompt": each.one_token_prompt(), "right": mmlu.LETTERS.index(each.answer)}
            print(json.dumps(row), file=file)
    task = {
        "task": "mmlu_500",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(folder.absolute() / "questions.jsonl")}},
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "prompt",
        "doc_to_choice": mmlu.LETTERS,
        "doc_to_target": "right",
        "metric_list": [{"metric": "acc"}],
    }
    (folder / "task.yaml").write_text(json.dumps(task))


if __name__ == "__main__":
    write_task(Path(sys.argv[1]))
