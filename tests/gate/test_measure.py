import shlex
import subprocess
import sys

import pytest

from tests.support import fakes
from tunegate.report.lead import lead
from tunegate.store.runs import Run

SUITE = """
from pathlib import Path
from tests.support import fakes
from tunegate import Arm
from tunegate.plugin import case_fixture

args = Path("settings.txt").read_text()
builds = {"control": "base", "tuned": "head"}
arms = {arm: Arm("llamacpp", fakes.ENGINE, args, install=name) for arm, name in builds.items()}
case = case_fixture(fakes.case(arms=arms))

def test_it(case):
    assert case.tuned.logs("head/bin/llama-server.*-np 3", unlike="control")
"""
OPTIONS = ["--run=run", "--head=head", "--base=base", "--config=gate.toml"]
CONFIG = """
tests = ["test_it.py"]
under_test = ["settings.txt"]
build = ["sh", "-c", 'mkdir -p "$2/bin" && cp "$1/engine" "$2/bin/llama-server"', "build"]
tiers.base = { labels = ["run-ci"], runners = { cpu = ["any"] } }
"""


@pytest.fixture
def measure(cli, tmp_path):
    for name, text in {"gate.toml": CONFIG, "test_it.py": SUITE, "settings.txt": "-np 2"}.items():
        (tmp_path / name).write_text(text)
    for name in ("base", "head"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "engine").symlink_to(fakes.ENGINE)
    (tmp_path / "head/test_it.py").write_text("def test_loosened(): pass")
    return lambda *more: cli("gate", "measure", "cpu", *OPTIONS, *more)


@pytest.mark.parametrize(("settings", "status"), [("-np 3", 0), ("-np 1", 1)])
def test_the_base_harness_judges_what_the_pull_request_brings(measure, tmp_path, settings, status):
    (tmp_path / "head/settings.txt").write_text(settings)
    assert measure().status == status
    assert Run(tmp_path / "run").record().spec.strict
    assert (tmp_path / "settings.txt").read_text() == "-np 2"


def test_a_run_that_its_budget_stopped_advises_a_command_that_builds_again(measure, cli, tmp_path):
    (tmp_path / "head/settings.txt").write_text("-np 3")
    (tmp_path / "test_it.py").write_text(f"{SUITE}    assert case.tuned['load'].does_not_regress(tolerance=0.9)")
    assert measure("--budget=1s", "--slots=2").status == 3
    assert Run(tmp_path / "run").record().spec.slots == 2
    advised = lead([Run(tmp_path / "run")]).next_command
    assert advised == "tunegate gate measure cpu --head head --base base --config gate.toml --slots=2"
    (tmp_path / "test_it.py").write_text(SUITE)
    assert cli(*shlex.split(advised)[1:]).status == 0


def test_a_file_that_a_killed_run_put_aside_is_not_lost(measure, tmp_path):
    (tmp_path / "head/settings.txt").write_text("-np 3")
    (tmp_path / "settings.txt.before-tunegate").write_text("mine")
    assert "Move it back" in measure().err
    assert (tmp_path / "settings.txt.before-tunegate").read_text() == "mine"


def test_a_link_out_of_the_checkout_is_refused(measure, tmp_path):
    (tmp_path / "head/settings.txt").symlink_to(tmp_path / "gate.toml")
    assert "not a file inside" in measure().err


def test_a_gate_that_takes_nothing_from_the_pull_request_is_refused(measure, tmp_path):
    (tmp_path / "gate.toml").write_text(CONFIG.splitlines()[-1])
    assert "Nothing of the pull request" in measure().err


def test_an_invalid_run_has_its_own_exit_status(measure, tmp_path):
    (tmp_path / "head/settings.txt").write_text("--fault dies")
    assert measure().status == 3


@pytest.mark.parametrize(
    ("options", "status"),
    [("-k other", 2), ("-o python_functions=a", 2), ("--ignore=a", 2), ("-W ignore::Warning --co", 3)],
)
def test_a_runner_that_narrows_the_tests_is_red(measure, monkeypatch, tmp_path, options, status):
    (tmp_path / "head/settings.txt").write_text("-np 3")
    monkeypatch.setenv("PYTEST_ADDOPTS", options)
    assert measure().status == status


def test_a_commit_is_compared_with_itself_only_when_that_is_asked_for(measure, cli, tmp_path):
    commit = "git init -q && git -c user.name=a -c user.email=a@b commit -q --allow-empty -m one && cp -r .git ../base"
    subprocess.run(commit, shell=True, cwd=tmp_path / "head", check=True)
    assert "the same commit" in measure().err
    assert "the same commit" in cli("gate", "measure", "cpu", "--run=run", "--config=gate.toml").err
    (tmp_path / "head/settings.txt").write_text("-np 3")
    assert measure("--allow-same").status == 0


def test_a_secret_that_the_build_prints_stays_out_of_the_log(measure, monkeypatch, tmp_path):
    monkeypatch.setenv("HF_TOKEN", "a-long-secret-value")
    (tmp_path / "head/settings.txt").write_text("-np 3")
    (tmp_path / "gate.toml").write_text(CONFIG.replace("mkdir -p", 'echo "using $HF_TOKEN"; exit 1; mkdir -p'))
    command = [sys.executable, "-m", "tunegate", "gate", "measure", "cpu", *OPTIONS]
    assert subprocess.run(command, capture_output=True, text=True).stdout == "using <redacted>\n"
