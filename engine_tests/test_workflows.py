"""The real workflow files, rehearsed in fresh clones: a refresh, pull requests and nights, on real llama.cpp.

Each repository's commits hold a small suite. A slow commit has about a quarter of the speed, and the claims allow a
loss of 40%, so that noise decides no verdict.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from engine_tests.step_runner import Actions, git
from tests.support.builtin_engine import installed_server
from tests.support.fake_github import FakeGitHub
from tunegate.profiles import perf

ROOT = Path(__file__).parents[1]
NIGHTLY = "tunegate-nightly.yml"
CONTROL, FAST, ALSO_FAST, SLOW = "-ub 128", "-ub 512", "-ub 256", "-ub 4"
SUITE = """
from pathlib import Path

from tunegate import Arm, Case, Hardware, Workload
from tunegate.plugin import case_fixture

def arm(args="", **fields):
    return Arm("llamacpp", "HuggingFaceTB/SmolLM2-135M-Instruct", "--threads 1 --ctx-size 512 " + args, **fields)

{arms}
load = Workload(input_len=64, output_len=2, num_prompts=1, warmup=0)
tolerances = dict(tolerance=0.4, baseline_tolerance=0.9)
case = case_fixture(Case("rehearsed", hardware=Hardware("cpu"), arms=arms, workloads=dict(load=load), **tolerances))

def test_no_regression(case):
    assert case.tuned["load"].does_not_regress("output_throughput")
"""
BASELINE_CLAIM = """
def test_baseline(case):
    assert case.tuned["load"].holds_baseline("output_throughput", ratio_tolerance=0.4)
"""
# GitHub's command line, which writes down what it is asked to create.
GH = '#!/bin/sh\n[ -n "$GH_TOKEN" ] || exit 4\n[ "$1" = auth ] || { echo "$@"; cat; } >>"$(dirname "$0")/created"\n'


class Repository:
    """A developer's clone, its origin, and GitHub."""

    def __init__(self, folder, github, runner_folder):
        self.clone, self.origin, self.tools = folder / "clone", folder / "origin", folder / "tools"
        self.github = github
        git(folder, "init", "--bare", "--initial-branch=main", self.origin)
        git(folder, "init", "--initial-branch=main", self.clone)
        git(self.clone, "remote", "add", "origin", self.origin)
        self.tools.mkdir()
        (self.tools / "python3").symlink_to(Path(sys.executable).resolve())
        (self.tools / "gh").write_text(GH)
        (self.tools / "gh").chmod(0o755)
        ours = ("PYTEST_", "PYTHON", "GITHUB_", "VIRTUAL_ENV", "TUNEGATE_RUNS", "TUNEGATE_BASELINES")
        env = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
        # No tunegate is on this path. Compiling every package would take a minute.
        env |= {"PATH": f"{self.tools}:{os.defpath}", "PIP_COMPILE": "0", "TMPDIR": str(folder)}
        # The check of the slices would double the time of these tiny runs, and has tests of its own.
        env["PYTEST_ADDOPTS"] = "--tunegate-rig=slices"
        env["no_proxy"] = f"127.0.0.1,{env.get('no_proxy', '')}"
        self.actions = Actions(github, self.origin, runner_folder, ["ubuntu-latest"], env)

    def replace(self, name, old, new):
        text = (self.clone / name).read_text()
        assert old in text
        (self.clone / name).write_text(text.replace(old, new))

    def push(self, branch, files):
        for name, text in files.items():
            (self.clone / name).write_text(text)
        git(self.clone, "add", "--all")
        git(self.clone, "commit", "--message=A change")
        git(self.clone, "push", "origin", f"HEAD:{branch}")
        return git(self.clone, "rev-parse", "HEAD")

    def event(self, action, label=None):
        return self.actions.trigger("tunegate.yml", "pull_request_target", self.github.happen(action, label))

    def refresh(self, reason=""):
        inputs = {"refresh": True, "reason": reason, "marker": ""}
        return self.actions.trigger(NIGHTLY, "workflow_dispatch", {"inputs": inputs})

    def night(self):
        return self.actions.trigger(NIGHTLY, "schedule", {})

    def last_good(self):
        return git(self.origin, "show", "tunegate-history:last-good/cpu").split()[0]


def copy_this_repository(target):
    """With the changes that are not committed yet."""
    for name in git(ROOT, "ls-files", "--cached", "--others", "--exclude-standard").splitlines():
        if (ROOT / name).is_file():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, target / name, follow_symlinks=False)


@pytest.fixture
def github():
    with FakeGitHub.running() as server:
        yield server


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    """Makes a repository with `init --workflows`. All such install the same commit of tunegate, on one runner."""
    source, runner = tmp_path_factory.mktemp("tunegate"), tmp_path_factory.mktemp("runner")
    copy_this_repository(source)
    git(source, "init")
    git(source, "add", "--all")
    git(source, "commit", "--message=tunegate")

    def start(folder, github, *options):
        repository = Repository(folder, github, runner)
        subprocess.run(
            [sys.executable, "-m", "tunegate", "init", repository.clone, "--workflows", *options], check=True
        )
        requirements = repository.clone / "ci/tunegate-requirements.txt"
        address = requirements.read_text().partition(" @ ")[2]
        commit = git(source, "rev-parse", "HEAD")
        repository.replace(requirements, address, f"git+file://localhost{source}@{commit}\n")
        return repository

    return start


def rehearse(repository, under_test, setting):
    """The tier extra has no runner. `setting` gives the text of the file under test for some arguments."""
    github = repository.github
    repository.replace("ci/gate.toml", "format = 1\n", "format = 1\nrunner_wait_minutes = 0\n")
    repository.push("main", {under_test: setting(FAST)})

    jobs = repository.refresh()
    assert jobs["measure gb200"] == "cancelled"
    assert jobs["refresh"] == "success"
    assert "baselines/cpu/rehearsed.json" in (repository.tools / "created").read_text()
    git(repository.clone, "pull", "--ff-only", "origin", "tunegate-baselines-1-1")
    git(repository.clone, "push", "origin", "main")

    github.fork = True
    github.base_sha = github.merge_base = git(repository.origin, "rev-parse", "main")
    github.sha = repository.push("refs/pull/7/head", {under_test: setting(SLOW)})
    repository.event("opened")
    assert "add the run-ci label" in github.status("base")
    assert repository.event("labeled", "run-ci")["measure cpu"] == "failure"
    assert github.status("base") == "failure: fail: 2 fail"
    assert "slower" in github.comments[0]["body"]

    github.sha = repository.push("refs/pull/7/head", {under_test: setting(ALSO_FAST)})
    assert repository.event("synchronize")["stop cpu"] == "success"
    assert github.labels == []
    assert set(repository.event("labeled", "run-ci").values()) == {"success"}
    assert github.status("base") == "success: pass: 2 pass"
    assert "tunegate base: pass" in github.comments[0]["body"]

    repository.event("labeled", "run-ci-extra")
    assert github.status("extra") == "failure: No usable result; the measuring job ended as: no-runner"
    repository.event("unlabeled", "run-ci-extra")
    repository.actions.before_job["publish"] = lambda: github.fail("GET .*/pulls/7$", 401)
    assert repository.event("labeled", "run-ci-extra")["publish"] == "failure"
    assert github.status("extra").startswith("error: The run ended with no result")

    queue = "refs/heads/gh-readonly-queue/main/pr-7-" + github.base_sha
    merged = repository.push(queue, {"NEWS": "Another pull request went first."})
    group = {"merge_group": {"head_sha": merged, "head_ref": queue, "base_sha": github.base_sha}}
    repository.actions.trigger("tunegate.yml", "merge_group", group, sha=merged)
    assert github.status("base", merged).startswith("success")
    git(repository.clone, "push", "origin", "main")
    github.state = "closed"
    assert repository.event("closed")["stop cpu"] == "success"
    assert github.status("base").startswith("success")

    jobs = repository.night()
    assert jobs["measure cpu"] == "success"
    assert jobs["history"] == "success"
    assert repository.last_good() == merged
    figures = git(repository.origin, "show", "tunegate-history:history.csv")
    assert merged in figures
    assert git(repository.origin, "rev-list", "--count", "tunegate-history") == "2"

    assert repository.actions.run_steps() - repository.actions.executed == set()


def tuned_suite(tuning):
    return SUITE.format(arms=f'{tuning}\narms = dict(control=arm("{CONTROL}"), tuned=arm(TUNING))') + BASELINE_CLAIM


def test_this_repositorys_workflows(tmp_path, github):
    repository = Repository(tmp_path, github, tmp_path / "runner")
    copy_this_repository(repository.clone)
    # A module of the installed package, as the real file under test is.
    under_test = "tunings/tunegate_tunings/rehearsed.py"
    (repository.clone / "perf_tests/test_rehearsed.py").write_text(
        tuned_suite("from tunegate_tunings.rehearsed import TUNING")
    )
    repository.replace("ci/gate.toml", '["perf_tests", "accuracy_tests"]', '["perf_tests/test_rehearsed.py"]')
    repository.replace("ci/gate.toml", "under_test = [", f'under_test = ["{under_test}", ')
    repository.replace("ci/gate.toml", 'h100 = ["self-hosted", "h100"]', 'cpu = ["ubuntu-latest"]')
    repository.replace(".gitignore", "/baselines/cpu/", "")
    rehearse(repository, under_test, lambda args: f"TUNING = {args!r}\n")


def test_the_workflows_that_init_writes(tmp_path, github, started):
    repository = started(tmp_path, github)
    (repository.clone / "perf_tests/test_tunegate_defaults.py").write_text(
        tuned_suite('TUNING = Path(__file__).with_name("tuned-args.txt").read_text()')
    )
    extra = '[tiers.extra]\nlabels = ["run-ci", "run-ci-extra"]\nrunners = { gb200 = ["self-hosted", "gb200"] }\n'
    repository.replace("ci/gate.toml", "[tiers.base]", f"{extra}[tiers.base]")
    rehearse(repository, "perf_tests/tuned-args.txt", str)


def test_an_engines_night_is_red_until_its_regression_is_accepted(tmp_path, github, started):
    repository = started(tmp_path, github, "--checkout")
    files = {
        "perf_tests/test_tunegate_checkout.py": SUITE.format(
            arms='arms = dict(control=arm(install="base"), tuned=arm(install="head"))'
        ),
        "ci/build-engine.sh": 'install -D "$1/llama-server" "$2/bin/llama-server"\n',
    }
    repository.push("main", files | {"llama-server": engine(FAST)})
    slower = repository.push("main", {"llama-server": engine(SLOW)})
    assert repository.night()["measure cpu"] == "failure"
    assert len(repository.actions.uploaded("**/profile.json")) == (0 if perf.obstacle() else 1)
    assert repository.night()["measure cpu"] == "failure"
    assert repository.actions.uploaded("**/profile.json") == []
    assert repository.refresh("A smaller micro-batch saves memory")["history"] == "success"
    assert repository.last_good() == slower
    assert set(repository.night().values()) == {"success"}


def engine(default):
    """A build of llama.cpp with another default."""
    return f'#!/bin/sh\nexec {installed_server()} "$@" {default}\n'
