"""What `init` writes is fit to commit, and is what the gate and the docs expect."""

import runpy
from pathlib import Path

import pytest

from tunegate.gate import config

SECRET = "Zq7 hunter2"
SUITE = "perf_tests/test_tunegate_defaults.py"


def written():
    return "".join(path.read_text() for path in Path().rglob("*") if path.is_file())


@pytest.mark.parametrize(
    ("option", "field", "text"),
    [
        ("--args", "args", "--api-key hunter2"),
        ("--args", "args", "--threads 1 --api-key=hunter2"),
        ("--args", "args", "-hft hunter2"),
        ("--args", "args", """--config '{"hf_token":"hunter2"}'"""),
        ("--args", "args", "--endpoint https://me:hunter2@127.0.0.1/traces"),
        ("--tuned", "args", "--api-key hunter2"),
        ("--control", "args", "--api-key hunter2"),
        ("--command", "command", "env HF_TOKEN=hunter2 serve --port {server.port}"),
        ("--command", "command", "serve --port {server.port} --password hunter2"),
        ("--model", "model", "https://me:hunter2@127.0.0.1/model.gguf"),
    ],
)
def test_a_secret_is_taken_from_the_environment_and_never_written(cli, monkeypatch, option, field, text):
    result = cli("init", "--workflows", "--model=tiny", f"{option}={text}")
    assert result.status == 0
    assert "hunter2" not in written() + result.out + result.err
    assert "set ENGINE_SECRET to" in result.out
    monkeypatch.setenv("ENGINE_SECRET", SECRET)
    arm = runpy.run_path(SUITE)["CASE"].arms["control" if option == "--control" else "tuned"]
    value = getattr(arm, field)
    assert (value if field == "model" else " ".join(value)) == text.replace("hunter2", SECRET).replace("'", "")


def test_each_secret_has_its_own_variable_and_no_other_variable_is_read(cli, monkeypatch):
    cli("init", "--model=tiny", "--control=--api-key one1", "--tuned=--api-key one1 -hft two2 -x ${HOME}")
    monkeypatch.setenv("ENGINE_SECRET", "a b")
    monkeypatch.setenv("ENGINE_SECRET_2", "c'")
    arms = runpy.run_path(SUITE)["CASE"].arms
    assert arms["control"].args == ("--api-key", "a b")
    assert arms["tuned"].args == ("--api-key", "a b", "-hft", "c'", "-x", "${HOME}")


@pytest.mark.parametrize("options", [[], ["--hardware=h100"], ["--args=--api-key hunter2"], ["--engine=vllm"]])
def test_a_suite_for_a_checkout_claims_parity(cli, options):
    cli("init", "--checkout", *options, *(["--model=tiny"] if options else []))
    suite = runpy.run_path("perf_tests/test_tunegate_checkout.py")
    assert list(suite["CASE"].workloads) == ["batch", "long", "chat", "sampled"]
    assert {"test_the_replies_are_right", "test_nothing_else_is_far_worse"} <= suite.keys()


@pytest.mark.parametrize(("given", "name", "gpus"), [("H100", "h100", 1), ("RTX4090", "rtx4090", 1), ("CPU", "cpu", 0)])
def test_the_gate_the_case_and_the_advice_agree_on_the_hardware(cli, given, name, gpus):
    printed = cli("init", "--workflows", "--model=tiny", "--hardware", given).out
    hardware = runpy.run_path(SUITE)["CASE"].hardware
    assert list(config.load(Path("ci/gate.toml")).tiers["base"].runners) == [name]
    assert hardware.name == name
    assert hardware.gpus == gpus
    assert f"pytest -m {name} " in printed


@pytest.mark.parametrize("name", ["_h100", "h100é", "rtx-4090", ""])
def test_hardware_that_the_gate_could_not_name_is_refused(cli, name):
    result = cli("init", "--workflows", "--hardware", name)
    assert result.status == 2
    assert "--hardware takes a word" in result.err
    assert written() == ""
