"""A refresh stores only what can settle its case's claims, and loses nothing to another one."""

import json
import math
import random
import shlex
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from benchmarks import refreshed
from tests.support import fakes
from tests.support.stored import run_folder
from tunegate.claims.evidence import Evidence
from tunegate.claims.judging import conclude
from tunegate.claims.repeats import Works
from tunegate.cli import baseline as command
from tunegate.model.findings import Finding, Verdict
from tunegate.model.outcomes import Outcome
from tunegate.model.reasons import Other
from tunegate.stats import verdicts
from tunegate.store import baselines
from tunegate.store.runs import Run

ON_A_SIMULATED_RIG = """
import os
from tests.support.simulation import SimulatedRig
from tunegate.experiment import session

def rig(case, context, *_, **__):
    metrics = {"output_throughput": 100, "median_ttft_ms": 100, "median_tpot_ms": 10}
    figures = {arm: dict.fromkeys(case.workloads, metrics) for arm in case.arms}
    return SimulatedRig(case, context.run.case(case.name).path, figures, noise=float(os.environ["NOISE"]))

session.EngineRig = rig
"""
STORED = Path("baselines/h100/defaults.json")


@pytest.fixture
def advice(cli, monkeypatch):
    """Writes a suite whose engines are simulated, and gives the two commands that `init` advises."""
    monkeypatch.setenv("NOISE", "0.015")
    Path("conftest.py").write_text(ON_A_SIMULATED_RIG)
    printed = cli("init", "--engine=vllm", "--model=tiny", "--hardware=h100", "--tuned=--tuned").out
    return [shlex.split(line)[1:] for line in printed.splitlines() if line.startswith(("Next:", "Then:"))]


def run(*words):
    return subprocess.run([sys.executable, "-m", *words], capture_output=True, text=True)


def blocks():
    return len(baselines.load(STORED).ratios("tuned", "control", "long", "output_throughput"))


def test_a_refresh_goes_on_with_a_short_run_until_a_strict_one_passes(cli, advice):
    measure, refresh = advice
    assert run(*measure, "-k", "latency or its_baseline").returncode == 0
    (first,) = Run.all_in(Path("runs"))
    assert len(first.case("defaults").launches()) <= 6
    assert cli(*refresh[1:]).status == 0
    assert blocks() >= 5
    assert Run.all_in(Path("runs")) == [first]
    assert run(*measure, "--tunegate-strict").returncode == 0


def test_a_refresh_runs_the_tests_that_were_left_out_and_collects_no_others(cli, advice):
    Path("test_unrelated.py").write_text("import a_missing_package\n")
    measure, refresh = advice
    run(*measure, "-k", "latency and batch")
    assert cli(*refresh[1:]).status == 0
    assert run(*measure, "--tunegate-strict").returncode == 0


def test_a_named_run_that_is_too_short_is_refused_with_a_command_that_mends_it(cli, advice):
    run(*advice[0], "-k", "latency or its_baseline", "--tunegate-run=short")
    refused = cli("baseline", "refresh", "--run=short", "--reason=any")
    assert refused.status == 3
    assert not STORED.parents[1].exists()
    assert run(*shlex.split(refused.err.rpartition("machine: ")[2])).returncode == 0
    assert cli("baseline", "refresh", "--run=short").status == 0


def test_a_refresh_gives_up_on_a_run_that_cannot_go_on(cli, advice):
    run(*advice[0], "-k", "latency or its_baseline")
    Path("perf_tests/tuned-args.txt").write_text("--edited")
    assert cli(*advice[1][1:]).status == 3
    assert not STORED.exists()


def test_a_machine_too_noisy_for_the_tolerance_gets_no_baseline(cli, advice, monkeypatch):
    monkeypatch.setenv("NOISE", "0.1")
    refused = cli("baseline", "refresh", "-m", "h100", "--measure", "--reason=any")
    assert refused.status == 3
    assert "is claimed within 5%, and its noise in 16 blocks calls for about" in refused.err
    assert not STORED.exists()


def test_a_missing_baseline_hides_none_of_a_tests_later_claims(cli, advice):
    suite = Path("perf_tests/test_tunegate_defaults.py")
    suite.write_text(
        suite.read_text().partition("@pytest")[0] + "def test_all(case):\n"
        "    assert case.tuned['long'].holds_baseline(tolerance=0.5, ratio_tolerance=0.5)\n"
        "    assert case.tuned['long'].holds_gap(to='control')\n"
        "    assert case.tuned['long'].gains(at_least=0.5)\n"
    )
    assert "Verdict: fail" in run(*advice[0]).stdout
    assert cli(*advice[1][1:], "--reason=any").status == 0
    assert blocks() >= 5


def test_a_run_that_is_invalid_only_against_the_old_baseline_replaces_it_with_a_reason(cli, tmp_path):
    def with_invalid(kind):
        run = run_folder(tmp_path / "runs")
        finding = Finding(verdict=Verdict.INVALID, reasons=[Other("Unlike work")])
        claim = replace(conclude(Works(arm="tuned"), finding, Evidence.stored_in(run.case("fake"))), kind=kind)
        run.update(outcomes=[Outcome(test="t", status="failed", claims=[claim])])
        return run.path

    assert cli("baseline", "refresh", "--run", with_invalid("comparison"), "--reason=any").status == 3
    assert cli("baseline", "refresh", "--run", with_invalid("baseline")).status == 2
    assert cli("baseline", "refresh", "--run", with_invalid("baseline"), "--reason=a new template").status == 0


@given(st.integers(0, 10**6), st.integers(2, 16), st.floats(0.001, 0.1), st.floats(0.01, 0.5))
def test_figures_that_can_settle_a_tolerance_can_settle_a_wider_one_in_any_unit(seed, count, noise, tolerance):
    draw = random.Random(seed)
    stored = [math.exp(draw.gauss(0, noise)) for _ in range(count)]
    if verdicts.can_settle(stored, verdicts.no_regression(tolerance, True), 16):
        assert verdicts.can_settle([1000 * x for x in stored], verdicts.no_regression(1.1 * tolerance, True), 16)
    else:
        assert verdicts.least_tolerance(stored, 16, True) >= tolerance


@pytest.fixture
def at_once(monkeypatch, tmp_path):
    """Runs calls side by side. Each dawdles after its reading, so that without a lock all read before any writes."""
    monkeypatch.chdir(tmp_path)
    load = baselines.load

    def slow_load(path):
        found = load(path)
        time.sleep(0.1)
        return found

    def call_all(function, arguments):
        start = threading.Barrier(len(arguments))

        def call(each):
            start.wait()
            function(*each)

        with monkeypatch.context() as patch, ThreadPoolExecutor(len(arguments)) as pool:
            patch.setattr(baselines, "load", slow_load)
            list(pool.map(call, arguments))

    return call_all


def test_six_imports_at_once_are_all_kept(at_once, monkeypatch):
    monkeypatch.setattr(command, "load_case", lambda name: fakes.case(arms=dict.fromkeys("abcdef", fakes.arm())))
    result = {"completed": 2, "total_input_tokens": 16, "total_output_tokens": 8, "output_throughput": 4}
    Path("r.json").write_text(json.dumps(result))
    at_once(lambda arm: command.import_result(Path("r.json"), "", "load", "a post", arm), list("abcdef"))
    assert sorted(baselines.load(Path("baselines/cpu/fake.json")).launches) == list("abcdef")
    assert [path.name for path in Path("baselines").rglob("*")] == ["cpu", "fake.json"]


def test_six_refreshes_at_once_are_all_in_the_history(at_once, tmp_path):
    runs = [(run_folder(tmp_path / "runs").path, reason) for reason in "abcdef"]
    at_once(lambda path, reason: command.refresh(run=path, reason=reason), runs)
    history = baselines.load(Path("baselines/cpu/fake.json")).history
    assert sorted(revision.reason for revision in history) == list("abcdef")


def test_after_the_advised_steps_a_healthy_engine_passes_and_a_slower_one_fails(tmp_path):
    suite = refreshed.written_by_init("h100")
    for seed in range(5):
        folder = tmp_path / str(seed)
        assert refreshed.refresh(suite, folder, -1 - seed)
        assert refreshed.later_run(suite, folder, seed).verdict == "pass"
        assert refreshed.later_run(suite, folder, seed, slower=["control", "tuned"]).verdict == "fail"
