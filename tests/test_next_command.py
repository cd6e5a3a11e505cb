"""Runs that end in every way, each followed by the command that it advises."""

import random
import re
import shlex
import subprocess
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support import fakes
from tests.support.in_process import pytest_here, write_suite
from tests.support.simulation import SimulatedRig, speeds
from tunegate.store.runs import Run

DRAWS = 60
BODIES = [
    "assert holds(case)",
    "assert is_false(case)",
    "assert is_open(case)",
    "assert case.tuned.logs('never written')",
    "assert case.tuned['load'].holds_baseline()",
    "holds(case); assert 0",
    "pytest.skip()",
    "pass",
]
# Words that were once searched for in a sentence, and others that need quotes.
FOLDERS = ["run", "budget-run", "my run", "--tunegate-smoke", "it's"]
COMMANDS = [
    ["ab", "--tuned", "-np 2", "--input-len=8"],
    ["ab", "--same", "--input-len=8"],
    ["ab", "--tuned=-np 2", "--gains=100%", "--launches=2", "--input-len=8"],
    ["sweep", "--vary=-np=1,2"],
    ["bisect", "--builds=builds.txt", "--launches=3", "--input-len=8"],
]
METRICS = {"output_throughput": 100, "median_ttft_ms": 100, "median_tpot_ms": 10}


class Luck:
    """What goes wrong in the first run. The advised command meets a sound machine."""

    def __init__(self, draw):
        self.crashes = draw.choice([None, None, None, {("tuned", 1), ("tuned", 2)}])
        self.interrupted_after = draw.choice([None, None, None, 1, 3])
        self.speed = draw.choice([200, 200, 50])

    def mend(self):
        self.crashes = self.interrupted_after = None

    def rig(self, case, context, *_, **__):
        luck = self

        class Rig(SimulatedRig):
            def run(self, *args):
                for launch in super().run(*args):
                    if sum(self.launched.values()) == luck.interrupted_after:
                        raise KeyboardInterrupt
                    yield launch

        figures = {arm: {"load": METRICS} for arm in (*case.arms, "build2")}
        if "tuned" in figures:
            figures["tuned"] = {"load": METRICS | speeds(tuned=self.speed)["tuned"]["load"]}
        return Rig(case, context.run.case(case.name).path, figures, noise=0.002, crashes=self.crashes)


def under_pytest(draw, luck, folder):
    bodies = draw.choices(BODIES, k=draw.randint(1, 2))
    write_suite(folder, "".join(f"def test_{n}(case):\n    {body}\n" for n, body in enumerate(bodies)))
    name = draw.choice(FOLDERS)
    selection = draw.choice([["-m", "cpu"], ["-mcpu", "test_it.py"], ["-m", "cpu or h100", "-k", "test_0"]])
    options = draw.choice(
        [[], ["--tunegate-strict"], ["--tunegate-smoke"], ["--tunegate-budget", "1s"], ["--tunegate-slots=2"]]
    )
    printed = pytest_here(*selection, *options, f"--tunegate-run={name}").text
    if "--tunegate-smoke" in options or draw.random() < 0.7:
        return printed
    return pytest_here(*selection, f"--tunegate-rejudge={name}").text


def from_a_command(draw, cli):
    Path("builds.txt").write_text("a\nb\nc\n")
    options = draw.choice([[], [], ["--smoke"], ["--budget=1s"], ["--slots=2"]])
    cli(*draw.choice(COMMANDS), f"--model={fakes.ENGINE}", *options)
    return cli("report", Run.all_in(Path("runs"))[0].path).out


def execute(command, cli):
    program, *args = shlex.split(command)
    if program == "pytest":
        result = pytest_here(*args)
        return SimpleNamespace(is_refused=result.status not in (0, 1), text=result.text)
    if program == "tunegate":
        result = cli(*args)
        return SimpleNamespace(is_refused=result.status == 2 or "tunegate: " in result.err, text=result.err)
    done = subprocess.run([program, *args], capture_output=True, text=True)
    return SimpleNamespace(is_refused=done.returncode != 0, text=done.stderr)


def test_no_advised_command_is_refused(cli, tmp_path, monkeypatch):
    advised = Counter()
    for seed in range(DRAWS):
        draw = random.Random(seed)
        luck = Luck(draw)
        (folder := tmp_path / str(seed)).mkdir()
        monkeypatch.chdir(folder)
        monkeypatch.setattr("tunegate.experiment.session.EngineRig", luck.rig)
        printed = under_pytest(draw, luck, folder) if seed % 3 else from_a_command(draw, cli)
        if not (found := re.search(r"^Next: (.*)$", printed, re.MULTILINE)):
            assert re.search(r"Verdict: pass|tunegate: pass", printed), printed
            continue
        luck.mend()
        result = execute(found[1], cli)
        assert not result.is_refused, f"{seed}: {found[1]}\n{result.text}"
        advised[kind_of(found[1])] += 1
    assert set(advised) >= {"pytest", "resume", "tail", "ab", "sweep", "bisect", "doctor", "explain"}, advised


def kind_of(command):
    program, second, *_ = shlex.split(command)
    if "resume=" in command:
        return "resume"
    return second if program == "tunegate" else program


@pytest.fixture
def suite(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    luck = Luck(random.Random(0))
    luck.mend()
    luck.speed = 200
    monkeypatch.setattr("tunegate.experiment.session.EngineRig", luck.rig)
    write_suite(tmp_path, "def test_it(case):\n    assert holds(case)")
    return luck


def test_a_smoke_run_advises_the_full_run_in_a_new_folder(suite):
    assert "Next: pytest -m cpu\n" in pytest_here("-m", "cpu", "--tunegate-smoke", "--tunegate-run", "first").text


def test_a_failure_of_the_only_arm_that_ran_advises_its_report(suite, cli, tmp_path):
    write_suite(tmp_path, "def test_it(case):\n    assert case.tuned.logs('never written', unlike=None)")
    assert "Next: tunegate report run\n" in pytest_here("-m", "cpu", "--tunegate-run=run").text
    assert not execute("tunegate report run", cli).is_refused


def test_a_rejudging_that_lacks_launches_advises_a_measurement(suite, tmp_path):
    write_suite(tmp_path, "def test_it(case):\n    assert case.tuned.never_logs('x')")
    pytest_here("-m", "cpu", "--tunegate-run=budget-run")
    write_suite(tmp_path, "def test_it(case):\n    assert holds(case)")
    assert "Next: pytest -m cpu\n" in pytest_here("-m", "cpu", "--tunegate-rejudge=budget-run").text


def test_a_resume_under_pytest_keeps_the_marker_and_the_options_but_not_the_budget(suite):
    pytest_here("-m", "cpu", "--tunegate-strict", "--tunegate-slots=2", "--tunegate-budget=1s", "--tunegate-run=run")
    assert Run(Path("run")).record().verdict == "inconclusive"
    assert pytest_here("--tunegate-resume=run").status == 0
    spec = Run(Path("run")).record().spec
    assert spec.strict
    assert spec.slots == 2
    assert spec.budget is None


@pytest.mark.parametrize("selection", [["test_it.py"], ["-k", "fake"]])
def test_a_bare_resume_runs_no_test_that_was_never_selected(suite, tmp_path, selection):
    (tmp_path / "test_more.py").write_text(
        (tmp_path / "test_it.py").read_text().replace("case(max", "case(name='b', max")
    )
    pytest_here("-m", "cpu", *selection, "--tunegate-budget=1s", "--tunegate-run=run")
    assert pytest_here("--tunegate-resume=run").status == 0
    assert [folder.path.name for folder in Run(Path("run")).cases()] == ["fake"]


def test_a_case_is_selected_by_its_whole_name(suite, tmp_path):
    cases = "fakes.case(name='np=1'), fakes.case(name='np=16')"
    write_suite(tmp_path, "def test_it(case):\n    assert holds(case)", cases)
    assert pytest_here("-m", "cpu", "--tunegate-case=np=1", "--tunegate-run=run").status == 0
    assert [folder.path.name for folder in Run(Path("run")).cases()] == ["np=1"]
    assert "Did you mean 'np=1" in pytest_here("-m", "cpu", "--tunegate-case=np=").text
