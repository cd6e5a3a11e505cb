"""The whole H100 case, on launches drawn around the quoted figures."""

import random
import tempfile
from collections import Counter
from dataclasses import dataclass

from accuracy_tests import test_gemma4_parity
from cases.gemma4_dense import H100
from perf_tests import test_gemma4_dense
from tests.support.fakes import ROOT
from tests.support.simulation import baseline_of, calls_of, launches_of, simulated
from tunegate.errors import UnavailableError
from tunegate.model.records import Answer, Evaluation, Verdict
from tunegate.store import baselines

CAPPING = "Capping chunked_prefill_size at 4096 for Gemma4ForConditionalGeneration (was 8192)\n"
BUMPING = "Bumping mem_fraction_static from 0.778 to 0.88 for Gemma4ForConditionalGeneration\n"
ANSWERING_MINUTES = 3  # a guess at 500 questions
STOCK = {"chunked_prefill_size": 8192, "mem_fraction_static": 0.778, "kv_cache_tokens": 68_000}
TUNED = {"chunked_prefill_size": 4096, "mem_fraction_static": 0.88, "kv_cache_tokens": 106_600}


def quoted_figures():
    stored = baselines.load(ROOT / "baselines/h100/gemma4_dense.json").launches
    figures = {a: {w: {m: x[0] for m, x in ms.items()} for w, ms in ws.items()} for a, ws in stored.items()}
    figures["control"]["summ"]["peak_running_requests"] = 11.5
    figures["tuned"]["summ"]["peak_running_requests"] = 23
    return figures


def answers(draw, flips):
    """An accuracy of 0.780, with a share of the answers flipped, as likely one way as the other."""
    right = [(n < 390) != (draw.random() < flips / 2 * 500 / (390 if n < 390 else 110)) for n in range(500)]
    marked = [Answer(id=str(n), correct=mark, choice="A", expected="A") for n, mark in enumerate(right)]
    return Evaluation(protocol="p", chance=0.27, answers=marked)


@dataclass
class Result:
    unproved: dict  # the verdict of each test that did not pass
    launches: int  # of the arms that serve
    minutes: float

    @property
    def verdict(self):
        return Verdict.worst([Verdict.PASS, *self.unproved.values()])


def minutes_of(launches):
    """Blocks in different slots run side by side, and the next ones wait for them all."""
    waves = []
    for launch in launches:
        if launch.slot == 0 and launch.position == 0:
            waves.append(Counter())
        answering = ANSWERING_MINUTES if launch.evaluations else 0
        waves[-1][launch.slot] += H100.launch_minutes + answering if launch.measurements else 0.5
    return sum(max(wave.values()) for wave in waves)


def run(seed, *, figures=None, log=CAPPING + BUMPING, stored=ROOT / "baselines", reorder=None, refresh=0, **world):
    """`reorder` changes the list of tests in place. With `refresh`, that many blocks are made into a baseline."""
    draw, unproved = random.Random(seed), {}
    tests = [*calls_of(test_gemma4_dense), *calls_of(test_gemma4_parity)]
    if reorder:
        reorder(tests)
    with (
        tempfile.TemporaryDirectory() as folder,
        simulated(
            H100,
            figures or quoted_figures(),
            folder,
            seed=seed,
            baselines=stored,
            logs={"tuned": log},
            settings={"control": STOCK, "moe": STOCK, "explicit": STOCK, "tuned": TUNED},
            answers={"control": answers(draw, 0.02), "tuned": answers(draw, 0), "vllm": answers(draw, 0.04)},
            **world,
        ) as (experiment, claims),
    ):
        if refresh:
            return baseline_of(experiment, refresh)
        for name, test in tests:
            try:
                test(experiment)
            except AssertionError:
                unproved[name] = claims[-1].verdict
            except UnavailableError:
                assert "matches_its_baseline" in name, "only stored answers are not quoted"
        launches = launches_of(experiment)
        return Result(unproved, sum(bool(launch.measurements) for launch in launches), minutes_of(launches))
