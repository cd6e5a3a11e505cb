"""Time slices never change an answer. A busy machine can only add to a time, so these tests bound times from below."""

import subprocess
import sys
from dataclasses import replace

import pytest

from tests.support import fakes
from tunegate import Workload
from tunegate.claims.repeats import Repeats
from tunegate.clocks import ArmClock
from tunegate.report.launches import rigs_used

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


def test_every_load_process_keeps_its_arm_awake():
    with ArmClock.new() as clock:
        script = f"import os, tunegate.clocks as c; c.ArmClock({clock.path!r}).note_in_flight(1, 2); print(os.getpid())"
        other = int(subprocess.check_output([sys.executable, "-c", script]))
        clock.note_in_flight(0, 0)
        assert clock.waiting_clients == [other]
