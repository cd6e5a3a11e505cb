import socket
import sys
import time
from signal import SIGHUP, SIGINT, SIGKILL, SIGTERM

import psutil
import pytest

from tests.signals import scenario
from tests.support import fakes
from tunegate.system import children


@pytest.mark.parametrize(
    ("command", "phase", "rig", "number"),
    [
        ("pytest", "load", "slices", SIGKILL),
        ("refresh", "evaluation", "turns", SIGTERM),
        ("gate", "start-up", "slices", SIGKILL),
        ("ab", "load", "turns", SIGHUP),
        ("sweep", "start-up", "slices", SIGINT),
    ],
)
def test_no_process_remains_and_the_run_resumes(tmp_path, command, phase, rig, number):
    scenario.check(tmp_path, command, phase, rig, number)


@pytest.mark.parametrize("number", [SIGKILL, SIGTERM])
def test_a_signal_to_the_warden_leaves_no_process(number):
    # One that leaves the session, and one that stays in it without our environment.
    script = "setsid sleep 600 & env -i sleep 600 & wait"
    with children.Child(["sh", "-c", script], grace=1) as child:
        assert fakes.eventually(lambda: len(child.pids()) == 3)
        started = list(map(psutil.Process, child.pids()))
        started[0].parent().send_signal(number)
        assert child.wait() == 128 + number
    assert [each for each in started if each.is_running() and each.status() != psutil.STATUS_ZOMBIE] == []


@pytest.mark.parametrize("command", ["doctor", "build"])
def test_a_program_that_hangs_ends_with_its_command(tmp_path, command):
    hang = 'touch "$FAKE_TRACES/stalled"; setsid sleep 600 & wait'
    (tmp_path / "conftest.py").write_text(f"import os\nos.system({hang!r})")
    (tmp_path / "gate.toml").write_text(f"build = ['sh', '-c', '{hang}']\n{scenario.GATE}")
    (tmp_path / "base").mkdir()
    doctor, build = [*scenario.TUNEGATE, "doctor", "-m", "cpu"], [*scenario.COMMANDS["gate"], "--base=base"]
    with scenario.start(doctor if command == "doctor" else build, tmp_path) as process:
        assert fakes.eventually(scenario.has_stalled)
        process.kill()
    assert scenario.nothing_is_left()


ASKING = """
import httpx, pathlib, sys
from tunegate.accuracy.asker import Asker
with httpx.Client(base_url=sys.argv[1]) as client:
    Asker(client, {}, pathlib.Path("journal"), 1, lambda done, total: None).ask([{"prompt": "a"}, {"prompt": "b"}])
"""


def test_an_interrupted_evaluation_does_not_wait_for_its_replies(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        with scenario.start([sys.executable, "-c", ASKING, url], tmp_path) as process, silent.accept()[0] as asked:
            assert asked.recv(4) == b"POST"
            time.sleep(0.5)  # until it waits for the reply
            assert scenario.ends_after(SIGINT, process)


def test_the_load_processes_of_bench_end_with_it(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        load = ["--model=m", "--input-len=8", "--output-len=4", "--num-prompts=4", "--processes=2"]
        url = f"--url=http://127.0.0.1:{silent.getsockname()[1]}"
        with scenario.start([*scenario.TUNEGATE, "bench", url, *load], tmp_path) as process, silent.accept()[0]:
            process.kill()
            assert scenario.nothing_is_left()
