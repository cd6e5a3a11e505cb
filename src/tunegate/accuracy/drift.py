"""The drift probe: next-token distributions on a fixed set of prompts. It needs no data set."""

from pathlib import Path

from tunegate.accuracy.asker import Asker, next_token
from tunegate.model.records import Answer, Evaluation
from tunegate.system.digests import digest


def evaluate(asker: Asker) -> Evaluation:
    prompts = Path(__file__).with_name("drift_prompts.txt").read_text().splitlines()
    requests = [next_token(prompt) for prompt in prompts]
    answers = [
        Answer(id=f"prompt {n}", correct=False, choice=None, reply=reply.text, distribution=reply.distribution)
        for n, reply in enumerate(asker.ask(requests), 1)
    ]
    return Evaluation(protocol=digest(requests), answers=answers)
