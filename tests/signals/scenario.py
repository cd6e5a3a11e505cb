"""Signals a command while its engine stalls, and then looks for processes and resumes the run."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from itertools import product

import psutil

from tests.support import fakes
from tests.support.sessions import HEAD
from tunegate.store.runs import Run

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL)
# The fault, and the start that has it. Some launch has always ended by then.
PHASES = {"start-up": ("stalls-at-start", 3), "load": ("stalls-under-load", 3), "evaluation": ("stalls-when-asked", 2)}
SUITE = """
case = case_fixture(fakes.case("-np 1 --step-ms 40 {args}", "{args}", tasks=[Task("drift")], max_launches=2))
@pytest.mark.needs("load", "drift")
def test_it(case):
    case.tuned["load"].gains(at_least=0.1)
"""
GATE = 'tiers.base = { labels = ["run-ci"], runners = { cpu = ["any"] } }'
PYTEST = [sys.executable, "-m", "pytest", "-q", "-m", "cpu"]
TUNEGATE = [sys.executable, "-m", "tunegate"]
COMMANDS = {
    "pytest": PYTEST,
    "xdist": [*PYTEST, "-n2"],
    "refresh": [*TUNEGATE, "baseline", "refresh", "-m", "cpu", "--measure", "--launches=2"],
    "gate": [*TUNEGATE, "gate", "measure", "cpu", "--run=runs/gate", "--config=gate.toml"],
    "ab": [*TUNEGATE, "ab", "--control=--step-ms 80", "--tuned=--step-ms 40"],
    "sweep": [*TUNEGATE, "sweep", "--vary=--step-ms=2,40"],
}
ALL = [
    (command, phase, rig, number)
    for command, phase, rig, number in product(COMMANDS, PHASES, ("turns", "slices"), SIGNALS)
    if phase != "evaluation" or command not in ("ab", "sweep")
]


def started_here():
    """Every process that has this test's environment."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.pid != os.getpid() and process.environ().get("FAKE_TRACES") == os.environ["FAKE_TRACES"]:
                found.append(process)
    return found


def start(argv, folder, **env):
    def as_from_a_terminal():
        for number in SIGNALS[:3]:
            signal.signal(number, signal.SIG_DFL)

    env["PYTHONFAULTHANDLER"] = "1"
    return subprocess.Popen(argv, cwd=folder, env=os.environ | env, preexec_fn=as_from_a_terminal)


def has_stalled():
    return os.path.exists(f"{os.environ['FAKE_TRACES']}/stalled")  # noqa: PTH110


def nothing_is_left():
    return fakes.eventually(lambda: not started_here(), 40)


def ends_after(number, process):
    process.send_signal(number)
    has_ended = fakes.eventually(lambda: process.poll() is not None, 60)
    process.send_signal(signal.SIGABRT)  # one that hangs prints its stacks and ends
    return has_ended


def check(folder, command, phase, rig, number):
    fault, nth = PHASES[phase]
    args = f"--fault {fault} --on-start {nth}"
    (folder / "pytest.ini").write_text(f"[pytest]\naddopts = --tunegate-rig={rig}")
    (folder / "test_it.py").write_text(HEAD + SUITE.format(args=args))
    (folder / "gate.toml").write_text(GATE)
    argv, again = COMMANDS[command], [*PYTEST, "--tunegate-resume={}"]
    if command in ("ab", "sweep"):
        argv = [*argv, f"--model={fakes.ENGINE}", f"--args={args}", f"--rig={rig}", "--launches=2", "--output-len=4"]
        again = [*argv, "--resume={}"]
    install = {"TUNEGATE_INSTALL_LLAMACPP": fakes.ENGINE}

    with start(argv, folder, **install) as process:
        assert fakes.eventually(has_stalled)
        assert ends_after(number, process)
    assert process.returncode not in (0, 1)
    assert nothing_is_left(), started_here()

    (run,) = Run.all_in(folder / "runs")
    (case,) = run.cases()
    finished = case.launches()
    assert (len(finished), run.record().verdict) == (nth - 1, "invalid")
    start([word.replace("{}", str(run.path)) for word in again], folder, **install).wait()
    assert (run.record().finished, case.launches()[: nth - 1]) == (True, finished)
    assert [claim.launches for claim in run.record().claims if claim.launches < 2 and claim.kind != "replies"] == []
