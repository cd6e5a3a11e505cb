"""A program that is none of the three engines: by its command, and by an adapter from another package."""

import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from tests.support import fakes
from tunegate import Arm, TunegateError, Workload
from tunegate.engines import engine_named
from tunegate.errors import UnavailableError
from tunegate.experiment.arms import Experiment

SERVER = fakes.ROOT / "tests/support/plain_server.py"
COMMAND = f"{SERVER} --port {{server.port}}"
SMALL = ["--output-len=8", "--num-prompts=1", "--rig=turns", "--json"]


def test_a_command_gets_a_verdict_and_its_difference_is_named(cli):
    result = cli("ab", "--command", COMMAND, "--control=--step-ms 2", "--tuned=--step-ms 60", *SMALL)
    claim = result.json()["claims"][0]
    assert (result.status, claim["verdict"]) == (1, "fail")
    assert claim["differences"][0] == "From control to tuned: Command: --step-ms 2 -> --step-ms 60"


def test_a_server_that_only_streams_and_demands_a_header(cli):
    strict = ["--command", f"{COMMAND} --strict", "--control=--step-ms 2", "--tuned=--step-ms 60", "-H", "X-Team: a"]
    assert cli("ab", *strict, *SMALL).json()["verdict"] == "fail"


def test_a_command_can_be_swept_and_bisected(cli, tmp_path):
    assert cli("sweep", "--command", COMMAND, "--vary=--step-ms=60,2", *SMALL).json()["winner"] == "2"
    for number, step in enumerate((2, 60, 60)):
        (program := tmp_path / f"build{number}/bin/serve").parent.mkdir(parents=True)
        program.write_text(f'#!/bin/sh\nexec {SERVER} --step-ms {step} "$@"\n')
        program.chmod(0o755)
    Path("builds").write_text("./build0\n./build1\n./build2\n")
    answer = cli("bisect", "--builds=builds", "--command=serve --port {server.port}", *SMALL).json()
    assert answer["first_bad"] == "./build1"


def test_commands_that_an_install_makes_one_do_not_differ(cli, monkeypatch):
    monkeypatch.setenv("TUNEGATE_INSTALL_CUSTOM", str(SERVER))
    commands = ["--control-command=./old --port {server.port}", "--tuned-command=./new --port {server.port}"]
    result = cli("ab", *commands, *SMALL)
    assert (result.status, "same settings on the same build" in result.out) == (3, True)


@pytest.mark.parametrize("runs", ["serve.py", "-m serve"])
def test_an_edited_script_is_not_resumed(cli, runs):
    Path("serve.py").write_text(SERVER.read_text())
    arms = ["--command", f"{sys.executable} {runs} --port {{server.port}}", "--tuned=--step-ms 2", *SMALL]
    run = cli("ab", *arms, "--launches=2").json()["run"]
    Path("serve.py").write_text(SERVER.read_text().replace("default=2", "default=60"))
    result = cli("ab", *arms, "--resume", run)
    assert (result.status, "other arms, builds" in result.err) == (2, True)


def test_a_server_that_ignores_its_port_is_told_so(real_loop):
    arm = Arm("custom", "any", command="sh -c 'sleep 60' {server.port}")
    case = fakes.case(arms={"tuned": arm}, ready_timeout=0.5)
    assert "no answer on port" in Experiment(real_loop(case)).tuned["load"].measures("completed").notes[0]


def test_a_claim_on_what_it_does_not_report_says_so(real_loop):
    arm = Arm("custom", "any", command=f"{COMMAND} --chat-only --loads-for 0.5")
    chat = Workload(input_len=8, output_len=4, num_prompts=1, endpoint="chat")
    case = Experiment(real_loop(fakes.case(arms={"tuned": arm}, workloads={"load": chat})))
    assert case.tuned.logs("plain 1.2")
    assert case.tuned["load"].measures("completed", at_least=1)
    assert "The custom engine did not report it" in case.tuned["load"].measures("peak_kv_use").notes[0]
    with pytest.raises(UnavailableError, match="does not report its settings"):
        case.tuned.resolves("step_ms", 2)


def test_a_server_that_is_not_our_child_is_never_measured(real_loop, monkeypatch):
    class Stranger(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Stranger) as stranger:
        threading.Thread(target=stranger.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr("tunegate.experiment.deployment.free_ports", lambda count: [stranger.server_port] * count)
        arm = Arm("custom", "any", command="sh -c 'sleep 60' {server.port}")
        claim = Experiment(real_loop(fakes.case(arms={"tuned": arm}))).tuned["load"].measures("completed")
        stranger.shutdown()
    assert (claim.verdict, "Another server answers" in claim.notes[0]) == ("invalid", True)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Arm("custom", "m"), "needs a command"),
        (lambda: Arm("vllm", "m", command=COMMAND), 'goes with the engine "custom"'),
        (lambda: engine_named("custom").check_arguments(Arm("custom", "m", command="serve")), "where to listen"),
        (lambda: Arm("custom", "m", command="PORT={server.port} serve"), "no shell reads it"),
    ],
)
def test_a_command_that_cannot_work_is_refused(make, cause):
    with pytest.raises(TunegateError, match=cause):
        make()


@pytest.fixture
def with_adapter(tmp_path):
    """Installs the adapter that the manual shows, after an edit, and runs tunegate beside it."""
    source = re.search(r"```python\n(from tunegate.adapter.*?)```", (fakes.ROOT / "docs/engines.md").read_text(), re.S)[
        1
    ]
    (metadata := tmp_path / "plain_adapter-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: plain-adapter\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[tunegate.engines]\nplain = plain_adapter:Plain\n")

    def run(*args, edit=("", "")):
        assert edit[0] in source
        (tmp_path / "plain_adapter.py").write_text(source.replace(*edit))
        env = os.environ | {"PYTHONPATH": str(tmp_path), "TUNEGATE_INSTALL_PLAIN": str(SERVER)}
        command = [sys.executable, "-m", "tunegate", *args]
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)

    return run


CONFORMANCE = ("conformance", "--engine=plain", f"--model={SERVER}")


def test_an_adapter_from_another_package_conforms_and_reads_its_logs(with_adapter, tmp_path):
    done = with_adapter(*CONFORMANCE)
    assert (done.returncode, done.stdout.count("\npass: ")) == (0, 7), done.stdout + done.stderr
    assert "engine: plain\nversion: 1.2" in with_adapter("inspect", next(tmp_path.glob("runs/*/*/*.log"))).stdout


@pytest.mark.parametrize(
    ("edit", "broken"),
    [
        (('"/forget").raise_for_status()', '"/forget") if False else None'), "does not warm the cache"),
        ((", *arm.args]", "]"), "passes the arm's arguments on"),
        (('info["step_ms"]', 'info["data"]'), "changes with each launch"),
        (("Log.set_ready", "lambda log, match: None"), "see it ready"),
        (('info["step_ms"]', 'info["steps"]'), "adapter's `describe` failed: KeyError"),
        ((r"(\S+) serves", r"\S+ serves"), "log rule for 'plain ' failed: IndexError"),
    ],
)
def test_the_conformance_test_can_fail(with_adapter, edit, broken):
    done = with_adapter(*CONFORMANCE, edit=edit)
    (failure,) = [line for line in done.stdout.splitlines() if line.startswith("fail: ")]
    assert (done.returncode, broken in failure) == (1, True)


def test_a_broken_adapter_is_named(with_adapter):
    done = with_adapter(*CONFORMANCE, edit=("def describe", "def described"))
    assert (done.returncode, "plain_adapter:Plain could not be loaded" in done.stderr) == (2, True)


def test_an_adapter_cannot_run_another_program_than_the_recorded_one(with_adapter):
    done = with_adapter(*CONFORMANCE, edit=("def flush", "def executable"))
    assert done.returncode == 2
    assert "must not replace `executable`" in done.stderr
