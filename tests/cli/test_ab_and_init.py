import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import fakes
from tests.support.stored import run_folder
from tunegate.cli import COMMANDS
from tunegate.gate import config


@pytest.fixture
def ab(cli, monkeypatch):
    monkeypatch.setenv("TUNEGATE_INSTALL_LLAMACPP", fakes.ENGINE)
    return lambda *args: cli("ab", "--model", fakes.ENGINE, "--output-len=2", "--num-prompts=1", "--launches=2", *args)


def test_ab_fails_on_a_missing_line(ab):
    result = ab("--args=--step-ms 40", "--control", "-np 1", "--expect-log", "never printed")
    assert (result.status, "No line in the log of tuned matches" in result.out) == (1, True)


def test_ab_measures_noise_only_when_asked(ab):
    assert "--same" in ab().err
    noise = ab("--same", "--json").json()["noise_by_workload"]["load"]["output_throughput"]
    assert 0 < noise["tolerance_at_8_launches"] < noise["tolerance_at_2_launches"]


def test_help_lists_every_command(cli):
    listed = cli("--help").out
    assert all(f"  {name} " in listed for name in COMMANDS)


@pytest.mark.parametrize("kind", [[], ["--checkout"]])
def test_init_writes_a_suite_and_overwrites_nothing(cli, tmp_path, kind):
    (mine := tmp_path / "ci/install-tunegate.sh").parent.mkdir()
    mine.write_text("mine")
    assert "kept  ci/install-tunegate.sh" in cli("init", "--workflows", *kind).out
    assert mine.read_text() == "mine"
    assert bool(config.load(tmp_path / "ci/gate.toml").build) == bool(kind)
    workflow = Path(".github/workflows/tunegate.yml")
    assert workflow.read_text() == (fakes.ROOT / workflow).read_text()
    plan = subprocess.run(
        [sys.executable, "-m", "pytest", "-m", "cpu", "--tunegate-plan", "--strict-markers", "-Werror"],
        capture_output=True,
        text=True,
    )
    assert "4 to 32 launches" in plan.stdout


def test_init_sizes_its_workloads_to_the_model_and_the_hardware(cli, tmp_path):
    config_8b = {"num_hidden_layers": 32, "hidden_size": 4096, "num_attention_heads": 32, "num_key_value_heads": 8}
    config_8b |= {"intermediate_size": 14336, "vocab_size": 128256, "max_position_embeddings": 8192}
    (tmp_path / "config.json").write_text(json.dumps(config_8b))

    def case(name, *options):
        printed = cli("init", name, "--engine=vllm", "--model", tmp_path, "--tuned=-x '\"'", *options).out
        assert "about 7.5 billion parameters" in printed
        return runpy.run_path(f"{name}/perf_tests/test_tunegate_defaults.py")["CASE"]

    large, small = case("a", "--hardware=h100", "--gpus=2", "--workflows"), case("b", "--hardware=l4")
    assert large.arms["tuned"].args == ("--tensor-parallel-size", "2", "-x", '"')
    assert [each.workloads["long"].num_prompts for each in (large, small, case("c"))] == [252, 12, 1]
    assert case("d", "--hardware=h100", "--args=--max-model-len 1024").workloads["long"].input_len < 1000
    assert list(config.load(tmp_path / "a/ci/gate.toml").tiers["base"].runners) == ["h100"]


def test_the_build_script_of_init_can_be_run(cli):
    cli("init", "--checkout")
    assert os.access("ci/build-engine.sh", os.X_OK)


def test_ab_stores_no_secret_and_takes_none_for_a_tuning(ab, tmp_path, monkeypatch):
    option = "--tuned-env=HF_TOKEN=hunter2-token"
    monkeypatch.setattr(sys, "argv", ["tunegate", "ab", option])
    assert "resolved to the same settings" in ab(option).out
    assert [path for path in tmp_path.rglob("*.json") if "hunter2" in path.read_text()] == []


def test_ab_refuses_a_margin_that_would_pass_anything_and_a_foreign_run(ab, tmp_path):
    assert "is a fraction" in ab("--control", "-np 1", "--gains=-5").err
    assert "was not made by" in ab("--control", "-np 1", "--resume", run_folder(tmp_path).path).err


def test_ab_calibrates_a_case_of_ones_own(cli, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from tests.support import fakes\n"
        "CASE = fakes.case(tuned='--say mine', workloads=dict(a=fakes.LOAD, b=fakes.LOAD))"
    )
    calibrate = ["ab", "--same", "--case", "mine.py:CASE", "--launches=2"]
    result = cli(*calibrate, "--json").json()
    assert {name: "p99_ttft_ms" in noise for name, noise in result["noise_by_workload"].items()} == {
        "a": True,
        "b": True,
    }
    assert [("--say mine" in log.read_text()) for log in tmp_path.rglob("*.log")] == [True] * 4
    assert "--input-len does not go with --case" in cli(*calibrate, "--input-len=9").err
    assert "Did you mean 'control'" in cli(*calibrate, "--arm=contrl").err
