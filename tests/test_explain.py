import dataclasses

import pytest
from msgspec.structs import replace

from tests.support import fakes
from tests.support.simulation import simulated
from tests.support.stored import run_folder
from tunegate.claims.differences import between_arms
from tunegate.claims.differences.logs import masked
from tunegate.claims.repeats import Repeats
from tunegate.model.builds import Build
from tunegate.model.specs import RunSpec

USUAL = {"output_throughput": 100, "median_ttft_ms": 200, "median_tpot_ms": 20, "accept_length": 3, "peak_kv_use": 0.5}
SAME = {"control": {}, "tuned": {}}


@pytest.fixture
def explain(cli, tmp_path):
    def run(tuned=None, blocks=6, **world):
        figures = {"control": {"load": USUAL}, "tuned": {"load": USUAL | (tuned or {})}}
        with simulated(fakes.case(), figures, tmp_path, **{"settings": SAME, **world}) as (experiment, _):
            experiment.loop.context.run.start(RunSpec())
            experiment.loop.settle([Repeats(arms=["control", "tuned"], count=blocks)])
        (comparison,) = cli("explain", experiment.loop.context.run.path, "--json").json()["comparisons"]
        return [difference["text"] for difference in comparison["differences"]]

    return run


def log(extra=""):
    return lambda index: (
        f"[2026-03-0{index} 02:17:0{index}] pid={index}931 loaded in {index}.3 s, id 0x{index}f3\n{extra}"
    )


@pytest.mark.parametrize("seed", range(5))
def test_same_against_same_shows_no_difference(explain, seed):
    assert explain(seed=seed, noise=0.05, logs={"control": log(), "tuned": lambda index: log()(index + 1)}) == []


def test_what_was_chosen_comes_before_what_was_observed(explain):
    builds = {
        "control": Build(source="a", version="1.0", packages={"attrs": "1", "torch": "2.9", "same": "1"}),
        "tuned": Build(source="b", version="1.1", packages={"attrs": "2", "torch": "2.10", "same": "1", "new": "3"}),
    }
    found = explain(
        {"median_ttft_ms": 300, "accept_length": 2},
        noise=0.002,
        builds=builds,
        settings={"control": {"backend": "fa3"}, "tuned": {"backend": "triton"}},
        logs={"control": log(), "tuned": log("Loaded 3 files\nWARNING fa3 is not available, falling back\n")},
    )
    assert found[:3] == [
        "Build: 1.0 -> 1.1",
        "Settings that the engine resolved: backend fa3 -> triton",
        "Packages: torch 2.9 -> 2.10; attrs 1 -> 2; new absent -> 3",
    ]
    assert "(+50%); decode (TPOT)" in found[3]
    assert found[3].endswith("within its noise)")
    assert found[4].startswith("Acceptance length on load: ")
    assert found[5:] == [
        "Only tuned logs: WARNING fa3 is not available, falling back",
        "Only tuned logs: Loaded # files",
    ]


def test_a_line_in_only_some_launches_is_no_difference(explain):
    assert explain(logs={"control": log(), "tuned": lambda index: log("retrying\n" * (index == 2))(index)}) == []


def test_preemptions_that_start_from_none_and_gpu_clocks(tmp_path):
    figures = {"control": {"load": {"preemptions": 0}}, "tuned": {"load": {"preemptions": 40}}}
    with simulated(fakes.case(), figures, tmp_path, noise=0) as (experiment, _):
        experiment.loop.settle([Repeats(arms=["control", "tuned"], count=4)])
        evidence = experiment.loop.evidence()
    gpus = {"control": {"min_sm_clock_mhz": 1980}, "tuned": {"min_sm_clock_mhz": 1410, "throttling": ["power cap"]}}
    history = [replace(each, gpus=[gpus[each.arm]]) for each in evidence.history]
    found = between_arms(dataclasses.replace(evidence, history=history), "tuned", "control")
    assert [difference.text for difference in found if difference.kind in ("gpu", "behaviour")] == [
        "A GPU was throttled under tuned alone: power cap",
        "Lowest GPU SM clock: 1,980 -> 1,410 MHz",
        "Preemptions on load: 0 -> 40",
    ]


@pytest.mark.parametrize(
    "line",
    [
        "(EngineCore pid={0}17) INFO 03-0{0} 10:1{0}:22 [core.py:{0}8] init took {0}.5 seconds",
        "[2026-03-0{0} 10:00:0{0} TP0] Decode batch, #running-req: {0}, token usage: 0.{0}1",
        "0.0{0}.123.456 I srv load: alias tunegate-a{0}bcdef1 at 127.0.0.1:4{0}123 in /tmp/x{0}y/z",
        "request cmpl-{0}e5d8c7a9b0f took {0},024 ms, trace 9f8e{0}d6c",
    ],
)
def test_times_ids_and_counters_are_masked(line):
    assert masked(line.format(1)) == masked(line.format(7)) != ""


def test_a_failed_claim_carries_the_top_lines_into_every_report(cli, tmp_path):
    run = run_folder(tmp_path, tuned=100, settings={"control": {"chunk": 1}, "tuned": {"chunk": 2}})
    for form in ("markdown", "html", "junit", "json"):
        assert (
            "From control to tuned: Settings that the engine resolved: chunk 1"
            in cli("report", run.path, "--format", form).out
        )


def test_a_mistyped_arm_and_a_run_without_a_pair_are_named(cli, tmp_path):
    assert "Did you mean 'tuned'" in cli("explain", run_folder(tmp_path).path, "--arm=tund").err
    assert cli("explain", run_folder(tmp_path, crashes={("tuned", 1), ("tuned", 2)}).path).status == 3


@pytest.mark.parametrize(
    ("old", "new", "is_listed"),
    [
        ("llama_context: n_ctx = 512", "0.00.123.456 I llama_context: n_ctx = 512", False),
        ("main: model loaded from the cache", "I srv  llama_server: model loaded from the cache", False),
        ("[2026-03-01 02:17:01] Load weight end", "[2026-03-01 02:17:01 TP0] Load weight end", False),
        ("INFO 03-01 02:17:01 [a.py:7] Using CPU", "(EngineCore pid=4) INFO 03-01 02:17:01 [b.py:9] Using CPU", False),
        ("init: flash_attn: enabled", "init: mmap: enabled", True),
        ("main: model loaded from the cache", "main: model loaded from the hub", True),
    ],
)
def test_a_line_that_differs_only_by_its_prefix_is_not_listed(explain, old, new, is_listed):
    assert bool(explain(logs={"control": old, "tuned": new})) == is_listed


def test_queue_and_prefill_times_are_given(explain, monkeypatch):
    monkeypatch.setitem(USUAL, "mean_queue_ms", 50)
    monkeypatch.setitem(USUAL, "mean_prefill_ms", 150)
    _, waits = explain({"median_ttft_ms": 300, "mean_queue_ms": 150}, noise=0)
    assert waits.endswith("for each request: queueing 50 -> 150 ms; prefill 150 -> 150 ms, within its noise")
