"""The whole H100 case, on launches drawn around figures that are derived from the quoted ones."""

import math
import random
import tempfile
from collections import Counter
from dataclasses import dataclass

from accuracy_tests import test_gemma4_parity
from cases.gemma4_dense import H100
from perf_tests import test_gemma4_dense
from tests.support.fakes import ROOT
from tests.support.simulation import calls_of, launches_of, simulated
from tunegate.claims.review import as_data, judged_again
from tunegate.errors import UnavailableError
from tunegate.model.findings import Verdict
from tunegate.model.records import Answer, Evaluation
from tunegate.report.claims import sentence
from tunegate.store import baselines

CAPPING = "Capping chunked_prefill_size at 4096 for Gemma4ForConditionalGeneration (was 8192)\n"
BUMPING = "Bumping mem_fraction_static from 0.874 to 0.88 for Gemma4ForConditionalGeneration\n"
QUOTED = ROOT / "baselines"
ANSWERING_MINUTES = 3  # a guess at 500 questions


def resolved(chunk, fraction, pool):
    return {"chunked_prefill_size": chunk, "mem_fraction_static": fraction, "kv_cache_tokens": pool}


# Fractions by SGLang 1.0.1's formula. Pools on the line through the quoted 83k at 0.778 and 106.6k at 0.88.
CARDS = {
    80: {
        "published": resolved(8192, 0.778, 83_000),
        "control": resolved(8192, 0.832, 95_500),
        "small_chunk": resolved(4096, 0.874, 0),
        "tuned": resolved(4096, 0.88, 106_600),
    },
    94: {
        "published": resolved(8192, 0.778, 114_600),
        "control": resolved(8192, 0.857, 136_000),
        "small_chunk": resolved(4096, 0.893, 0),
        "tuned": resolved(4096, 0.893, 145_800),
    },
}
SUMM_GAINS_OVER_STOCK = {80: 0.14, 94: 0.086}


def quoted_figures():
    stored = baselines.load(QUOTED / "h100/gemma4_dense.json").launches
    return {a: {w: {m: x[0] for m, x in ms.items()} for w, ms in ws.items()} for a, ws in stored.items()}


def todays_figures(card=80):
    """The quoted figures, and today's stock between the published control and the tuning, as its pool is."""
    figures = quoted_figures()
    published, tuned = figures["published"], figures["tuned"]
    share = math.log(1 + SUMM_GAINS_OVER_STOCK[card]) / math.log(425 / 316)
    figures["control"] = {
        workload: {metric: value * (published[workload][metric] / value) ** share for metric, value in own.items()}
        for workload, own in tuned.items()
    }
    figures["control"]["summ"]["peak_running_requests"] = tuned["summ"]["peak_running_requests"] = 11
    return figures


def scaled(figures, arm, speed):
    for metrics in figures[arm].values():
        for metric in metrics.keys() - {"peak_running_requests"}:
            metrics[metric] *= 1 / speed if metric.endswith("_ms") else speed
    return figures


def answers(draw, flips, accuracy):
    """A share of the answers is flipped, as likely one way as the other."""
    known = round(500 * accuracy)
    right = [
        (n < known) != (draw.random() < flips / 2 * 500 / (known if n < known else 500 - known)) for n in range(500)
    ]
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
        waves[-1][launch.slot] += launch.seconds / 60 + answering if launch.measurements else 0.5
    return sum(max(wave.values()) for wave in waves)


def engines(draw, card, *, figures=None, log=None, tuned=None, accuracy=0.78, accuracy_loss=0, **world):
    """What the simulated rig draws from. `tuned` replaces that arm's settings."""
    settings = CARDS[card]
    flips = {"control": 0.02, "published": 0.02, "vllm": 0.04}
    marks = {arm: answers(draw, share, accuracy) for arm, share in flips.items()}
    return world | {
        "figures": figures or todays_figures(card),
        "logs": {"tuned": CAPPING + BUMPING * (card == 80) if log is None else log},
        "settings": settings
        | {"moe": settings["control"], "explicit": settings["published"], "tuned": tuned or settings["tuned"]},
        "answers": marks | {"tuned": answers(draw, 0, accuracy - accuracy_loss)},
    }


def tests():
    return [*calls_of(test_gemma4_dense), *calls_of(test_gemma4_parity)]


def run(seed, *, card=80, stored=QUOTED, reorder=None, **world):
    """`reorder` changes the list of tests in place."""
    world, unproved, calls = engines(random.Random(seed), card, **world), {}, tests()
    if reorder:
        reorder(calls)
    with (
        tempfile.TemporaryDirectory() as folder,
        simulated(H100, folder=folder, seed=seed, baselines=stored, **world) as (experiment, claims),
    ):
        for place, (name, test) in enumerate(calls):
            experiment.loop.expect(set().union(*(later.needs for _, later in calls[place:])))
            try:
                test(experiment)
            except AssertionError:
                unproved[name] = claims[-1].verdict
            except UnavailableError:
                assert stored == QUOTED
                assert "matches_its_baseline" in name, "only stored answers are not quoted"
        # As pytest does when it ends.
        evidence = experiment.loop.evidence()
        for claim, judged in experiment.asked:
            if judged and not (again := judged_again(as_data(claim), judged, evidence)):
                unproved[f"judged again: {sentence(again)}"] = again.verdict
        launches = launches_of(experiment)
        return Result(unproved, sum(bool(launch.measurements) for launch in launches), minutes_of(launches))
