import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import fakes
from tunegate import Arm, Process
from tunegate.claims.repeats import Repeats
from tunegate.claims.speed import Gains
from tunegate.errors import InputError, UnavailableError
from tunegate.experiment.arms import Experiment
from tunegate.hardware import processes
from tunegate.store.runs import Run


class OneArm:
    def __init__(self, loop):
        self.loop = loop

    def launch(self, arm):
        self.loop.settle([Repeats(arms=[arm], count=1)])
        return self.loop.folder.launches()[-1]


@pytest.fixture
def one_arm(real_loop):
    return lambda arm, **fields: OneArm(real_loop(fakes.case(arms={"tuned": arm}, **fields)))


@pytest.mark.parametrize(
    ("args", "timeout", "cause"),
    [
        ("--fault dies", 60, "the weights are damaged"),
        ("--no-such-flag", 60, "unrecognized arguments: --no-such-flag"),
        ("--fault deaf", 3, "did not become ready within 3 s"),
        ("--fault hangs", 5, "completed no request"),
        ("--fault dies-under-load", 60, "CUDA out of memory"),
        ("--fault replaces-value -np 1", 60, "n_parallel was given as 1, but the engine resolved it to 4"),
    ],
)
def test_a_fault_is_an_invalid_launch_with_its_cause(one_arm, args, timeout, cause):
    assert cause in one_arm(fakes.arm(args), ready_timeout=timeout).launch("tuned").problems[0]


@pytest.mark.parametrize("fault", ["port-taken", "impostor"])
def test_a_taken_port_is_left_for_another(one_arm, fault):
    assert one_arm(fakes.arm(f"--fault {fault}")).launch("tuned").all_problems() == []
    assert len(fakes.starts()) == 2


def test_local_traffic_ignores_a_proxy(one_arm, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{processes.free_ports(1)[0]}")
    assert one_arm(fakes.arm()).launch("tuned").all_problems() == []
    assert "127.0.0.1" in fakes.starts()[0]["proxy"]


def test_no_secret_is_stored(one_arm, tmp_path):
    launch = one_arm(fakes.arm("--api-key hunter2-key", env={"HF_TOKEN": "hunter2-token"})).launch("tuned")
    assert "<redacted>" in launch.commands[0].argv
    assert [path for path in tmp_path.rglob("*.*") if "hunter2" in path.read_text()] == []


def test_one_dead_process_fails_the_whole_deployment_by_name(one_arm):
    arm = fakes.arm(processes=[Process("head"), Process("helper", args="--fault dies")])
    assert "The helper process" in one_arm(arm).launch("tuned").problems[0]


def test_an_attached_server_is_one_launch_without_a_log(one_arm):
    (port,) = processes.free_ports(1)
    with subprocess.Popen([fakes.ENGINE, "--host", "127.0.0.1", "--port", str(port)]) as server:
        try:
            assert fakes.eventually(lambda: fakes.listens(port))
            attached = one_arm(Arm("llamacpp", "model", url=f"http://127.0.0.1:{port}"))
            assert attached.launch("tuned").all_problems() == []
            (repeated,) = attached.loop.settle(
                [Gains(arm="tuned", against="tuned", part="load", metric="output_throughput", at_least=0, limit=2)]
            )
            assert (repeated.verdict, "one launch only" in repeated.notes[0]) == ("inconclusive", True)
            with pytest.raises(UnavailableError, match="no log"):
                Experiment(attached.loop).tuned.never_logs("error")
        finally:
            server.kill()


@pytest.mark.parametrize(
    ("arm", "message"),
    [
        (Arm("llamacpp", "/no/such.gguf", install=fakes.ENGINE), "/no/such.gguf is not a file"),
        (Arm("lamacpp", "model"), "Did you mean 'llamacpp'"),
        (fakes.arm("--port 1"), "Leave --port out"),
    ],
)
def test_bad_arms_are_refused_before_any_launch(one_arm, arm, message):
    with pytest.raises(InputError, match=message):
        one_arm(arm).launch("tuned")
    assert fakes.starts() == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_killed_pytest_leaves_no_engine_and_can_be_resumed(tmp_path, number):
    (tmp_path / "test_it.py").write_text(
        "from tests.support import fakes\nfrom tunegate.plugin import case_fixture\n"
        "case = case_fixture(fakes.case(tuned='--fault stalls-under-load --say tuned'))\n"
        "def test_it(case):\n    assert case.control.resolves('n_parallel', 1) and case.tuned.logs('say tuned')\n"
    )
    command, traces = [sys.executable, "-m", "pytest", "-m", "cpu"], Path(os.environ["FAKE_TRACES"])
    restore_interrupt = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with subprocess.Popen([*command, "--tunegate-run=run"], cwd=tmp_path, **restore_interrupt) as session:
        assert fakes.eventually((traces / "stalled").exists)
        session.send_signal(number)
    assert fakes.eventually(lambda: not fakes.survivors())
    run = Run(tmp_path / "run")
    assert [launch.arm for launch in run.case("fake").launches()] == ["control"]
    assert run.record().verdict == "invalid"
    (traces / "go-on").touch()
    assert subprocess.run([*command, "--tunegate-resume=run"], cwd=tmp_path).returncode == 0
    assert [launch.arm for launch in run.case("fake").launches()] == ["control", "tuned"]
