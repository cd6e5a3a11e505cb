"""Time slices never change an answer. A busy machine can only add to a time, so these tests bound times from below."""

import os
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import pytest

from tests.support import fakes
from tunegate import Workload
from tunegate.claims.repeats import Repeats
from tunegate.experiment.rigs import hidden_waits
from tunegate.hosts.cores import Thread, cpu_seconds, queued_seconds, waking_on
from tunegate.model.records import Measurement
from tunegate.report.launches import rigs_used
from tunegate.system.clocks import ArmClock

COMPUTES = "--works-by computing --step-ms 20"
LOAD = Workload(input_len=8, output_len=4, num_prompts=2, max_concurrency=1, warmup=0)


def block(real_loop, arguments, rig="auto", load=LOAD):
    arms = {name: fakes.arm(args) for name, args in arguments.items()}
    loop = real_loop(fakes.case(arms=arms, workloads={"load": load}), rig)
    assert loop.settle([Repeats(arms=list(arms), count=1)])[0]
    return loop.folder.launches()


def metrics_of(launches, arm):
    (launch,) = [launch for launch in launches if launch.arm == arm and not launch.setback]
    return launch.measurements["load"].metrics


@pytest.mark.parametrize("others", [1, 5])
@pytest.mark.parametrize(
    ("wait", "metric", "least"),
    [("--prefill-wait-ms 100", "median_ttft_ms", 120), ("--step-wait-ms 30", "median_tpot_ms", 50)],
)
def test_a_sleep_counts_in_full_among_any_number_of_arms(real_loop, others, wait, metric, least):
    arguments = {f"other{number}": COMPUTES for number in range(others)} | {"tuned": f"{COMPUTES} {wait}"}
    launches = block(real_loop, arguments, rig="slices", load=replace(LOAD, num_prompts=5))
    assert metrics_of(launches, "tuned")[metric] > 0.9 * least


@pytest.mark.parametrize("by", ["spinning", "polling"])
def test_a_wait_that_only_the_real_prompts_meet_sends_the_arm_to_turns(real_loop, by):
    # It saves CPU time too, so in slices it looks the faster arm.
    tuned = f"{COMPUTES} --waits-by {by} --prefill-wait-ms 400"
    launches = block(real_loop, {"control": f"{COMPUTES} --prefill-ms 320", "tuned": tuned})
    assert [(launch.rig, launch.setback) for launch in launches] == [("slices", "rig")] * 2 + [("turns", None)] * 2
    assert "tuned waits on something other than the CPU" in rigs_used(launches)
    assert metrics_of(launches, "tuned")["median_ttft_ms"] > 420


def test_only_the_workload_that_meets_a_wait_goes_to_turns(real_loop, monkeypatch):
    def objection(check, stage, workload, launchers):
        return hidden_waits.Objection("tuned", "it spins") if workload == "spins" else None

    monkeypatch.setattr(hidden_waits.WaitCheck, "objection", objection)
    spins = fakes.arm(f"{COMPUTES} --waits-by spinning --prefill-wait-ms 400")
    arms = {"control": fakes.arm(COMPUTES), "tuned": spins}
    loop = real_loop(fakes.case(arms=arms, workloads={"load": LOAD, "spins": LOAD}))
    loop.settle([Repeats(arms=list(arms), count=1)])
    launches = loop.folder.launches()
    assert [launch.setback for launch in launches] == ["rig", "rig", None, None]
    assert rigs_used(launches) == "Rig: 1 block in time slices (spins ran in turns, since it spins)."
    (tuned,) = [launch for launch in launches[2:] if launch.arm == "tuned"]
    assert tuned.measurements["spins"].metrics["median_ttft_ms"] > 420


@pytest.mark.parametrize("by", ["sleeping", "spinning"])
def test_a_wait_beside_the_work_sends_the_arm_to_turns(real_loop, by):
    control = f"{COMPUTES} --prefill-ms 100"
    launches = block(real_loop, {"control": control, "tuned": f"{control} --waits-by {by} --prefill-at-least-ms 500"})
    assert metrics_of(launches, "tuned")["median_ttft_ms"] > 500


def test_a_wait_in_a_few_requests_is_found_under_a_duration(real_loop):
    tuned = f"{COMPUTES} --waits-by spinning --prefill-wait-ms 400 --waits-every 3"
    launches = block(real_loop, {"control": COMPUTES, "tuned": tuned}, load=replace(LOAD, num_prompts=None, duration=1))
    assert "tuned waits on something other than the CPU" in rigs_used(launches)


def test_a_search_for_capacity_is_checked_too(real_loop, monkeypatch):
    found = Measurement(metrics={"completed": 2, "duration": 1, "max_request_rate": 20})
    monkeypatch.setattr("tunegate.load.runner.find_capacity", lambda job, load: found)
    load = Workload(input_len=8, output_len=1, num_prompts=20, capacity=True, goodput={"ttft": 500})
    arguments = {"control": "--works-by computing", "tuned": "--works-by spinning --step-ms 60"}
    assert "tuned waits on something other than the CPU" in rigs_used(block(real_loop, arguments, load=load))


def test_the_check_ends_with_the_budget_and_its_block_does_not_count(cli, monkeypatch):
    now, loaded = time.time, Path(os.environ["FAKE_TRACES"], "loaded")
    monkeypatch.setattr(time, "time", lambda: now() + 7200 * loaded.exists())
    monkeypatch.setenv("TUNEGATE_INSTALL_LLAMACPP", fakes.ENGINE)
    load = ["--output-len=9", "--num-prompts=1", "--warmup=0"]
    found = cli(
        "ab", "--model", fakes.ENGINE, "--args", COMPUTES, "--tuned=-np 2", *load, "--budget=1h", "--json"
    ).json()
    assert found["verdict"] == "inconclusive"
    assert "the budget ended before they were checked" in found["incidents"][0]
    assert len(fakes.starts()) == 2


def test_a_process_that_starts_while_its_parent_is_moved_is_free_afterwards():
    allowed, me = os.sched_getaffinity(0), Thread(os.getpid(), threading.get_native_id())
    with waking_on(min(allowed), me):
        assert os.sched_getaffinity(0) == {min(allowed)}
        child = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
    with child:
        assert os.sched_getaffinity(child.pid) == allowed
    assert os.sched_getaffinity(0) == allowed


def test_a_wait_in_every_arm_sends_them_to_turns(real_loop):
    spins = "--works-by spinning --step-ms 100"
    launches = block(real_loop, {"control": spins, "tuned": spins})
    assert "1 block in turns" in rigs_used(launches)
    assert metrics_of(launches, "control")["median_tpot_ms"] > 90


def test_each_arm_of_a_larger_block_is_checked(real_loop):
    arms = {"control": COMPUTES, "tuned": COMPUTES, "late": f"{COMPUTES} --waits-by spinning --prefill-wait-ms 400"}
    loop = real_loop(fakes.case(arms={name: fakes.arm(args) for name, args in arms.items()}, workloads={"load": LOAD}))
    loop.settle([Repeats(arms=list(arms), count=1)])
    assert "late waits on something other than the CPU" in rigs_used(loop.folder.launches())
    assert metrics_of(loop.folder.launches(), "late")["median_ttft_ms"] > 420


def test_arms_that_are_equally_short_of_cores_get_no_allowance(real_loop, monkeypatch):
    # Each arm seems to have waited for a core fifty times as long as it ran.
    monkeypatch.setattr(hidden_waits, "queued_seconds", lambda pids: 50 * cpu_seconds(pids))
    seen = []
    monkeypatch.setattr(
        hidden_waits, "find_change", lambda usual, other, harmless: next(usual) and seen.append(harmless())
    )
    block(real_loop, {"control": COMPUTES, "tuned": COMPUTES})
    assert 1.12 not in seen[0]["", "median_ttft_ms"]


def test_time_without_a_core_is_told_from_time_on_one():
    core = min(os.sched_getaffinity(0))
    script = f"import os, time; os.sched_setaffinity(0, [{core}]); print(flush=True); input()\nwhile True: pass"
    with ExitStack() as stack:
        rivals = [
            stack.enter_context(subprocess.Popen([sys.executable, "-c", script], stdin=-1, stdout=-1)) for _ in "abc"
        ]
        for rival in rivals:
            stack.callback(rival.kill)
            rival.stdout.readline()
        for rival in rivals:
            os.write(rival.stdin.fileno(), b"\n")
        pids = [rival.pid for rival in rivals]
        before = cpu_seconds(pids)
        while (ran := cpu_seconds(pids) - before) < 0.3:
            time.sleep(0.05)
        assert queued_seconds(pids) > ran


def test_every_load_process_keeps_its_arm_awake():
    with ArmClock.new() as clock:
        imports = "import os; from tunegate.system.clocks import ArmClock"
        script = f"{imports}; ArmClock({clock.path!r}).note_in_flight(1, 2); print(os.getpid())"
        other = int(subprocess.check_output([sys.executable, "-c", script]))
        clock.note_in_flight(0, 0)
        assert clock.waiting_clients == [other]
