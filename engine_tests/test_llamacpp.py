import json
import subprocess
import sys

import pytest

from tests.support.fakes import ROOT
from tunegate.profiles import perf
from tunegate.store.runs import Run


def test_natural_prompts_have_exactly_the_length_that_was_asked_for(tmp_path, monkeypatch):
    monkeypatch.setenv("TUNEGATE_RUNS", str(tmp_path))
    load = ["--prompt-kind=natural", "--input-len=37", "--output-len=4", "--num-prompts=3"]
    ab = [sys.executable, "-m", "tunegate", "ab", "--same", "--launches=2", "--args=--threads 1", *load, "--json"]
    folder = json.loads(subprocess.run([*ab, "--rig=turns"], cwd=tmp_path, stdout=subprocess.PIPE).stdout)["run"]
    launches = Run.open(tmp_path / folder).case("ab").launches()
    assert [launch.all_problems() for launch in launches] == [[]] * 4
    assert [each.warnings for launch in launches for each in launch.measurements.values()] == [[]] * 4
    assert {each.metrics["total_input_tokens"] for launch in launches for each in launch.measurements.values()} == {111}


@pytest.mark.parametrize(("tuned", "verdict"), [("-fa off", "pass"), ("--rope-freq-base 10000", "fail")])
def test_other_kernels_write_alike_and_a_wrong_rope_base_does_not(tmp_path, monkeypatch, tuned, verdict):
    monkeypatch.setenv("TUNEGATE_RUNS", str(tmp_path))
    load = ["--turns=2", "--input-len=16", "--output-len=12", "--num-prompts=2", "--warmup=0"]
    options = ["--args=--threads 1", f"--tuned={tuned}", "--launches=2", "--rig=turns", *load, "--json"]
    ab = subprocess.run([sys.executable, "-m", "tunegate", "ab", *options], cwd=tmp_path, stdout=subprocess.PIPE)
    (claim,) = [claim for claim in json.loads(ab.stdout)["claims"] if claim["kind"] == "replies"]
    assert claim["verdict"] == verdict
    assert claim["tuned"] > 0


def test_a_profile_puts_the_loss_without_flash_attention_on_its_dot_product(tmp_path, monkeypatch):
    def output_of(*words):
        command = [sys.executable, "-m", "tunegate", *words, "--json"]
        return json.loads(subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE).stdout)

    if lack := perf.obstacle():
        pytest.skip(lack)
    monkeypatch.setenv("TUNEGATE_RUNS", str(tmp_path))
    load = ["--input-len=128", "--output-len=2", "--num-prompts=1", "--warmup=0"]
    run = output_of("ab", "--args=--threads 1", "--tuned=-fa off", *load, "--smoke")["run"]
    found = output_of("explain", run, "--profile")
    assert ("ggml_vec_dot_f16", "prefill") in [(each["name"], each["phase"]) for each in found["hotspots"][:3]]
    assert found["per_request_ms"]["prefill"][0] > 0


def test_a_smoke_run_starts_each_arm_once(tmp_path):
    smoke = [sys.executable, "-m", "pytest", "-q", "-m", "cpu", "-k", "ubatch", "--tunegate-smoke"]
    subprocess.run([*smoke, f"--tunegate-run={tmp_path}/run"], cwd=ROOT, check=True)
    run = Run.open(tmp_path / "run")
    assert [launch.arm for launch in run.case("llamacpp_ubatch").launches()] == ["control", "tuned"]
    assert run.record().verdict == "inconclusive"


def test_the_prompt_caches_gain_fails_with_the_cache_off_in_both_arms(tmp_path):
    session = [sys.executable, "-m", "pytest", "-q", "-m", "cpu", "engine_tests/no_cache/claims.py"]
    session.append("--tunegate-rig=slices")  # the check for waits takes minutes, and `make cpu` has it
    assert subprocess.run([*session, f"--tunegate-run={tmp_path}/run"], cwd=ROOT).returncode == 1
    (claim,) = Run.open(tmp_path / "run").record().claims
    assert (claim.metric, claim.verdict) == ("output_throughput", "fail")
