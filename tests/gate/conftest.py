import json
import shutil
import time
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support import fakes
from tests.support.fake_github import FakeGitHub
from tests.support.stored import run_folder
from tunegate import Hardware

CONFIG = ["--config", fakes.ROOT / "ci/gate.toml"]


@pytest.fixture
def github(monkeypatch):
    monkeypatch.setattr("tunegate.gate.github.time", SimpleNamespace(sleep=lambda seconds: None, time=time.time))
    with FakeGitHub.running() as server:
        variables = {"API_URL": server.url, "SERVER_URL": server.url, "REPOSITORY": "org/repo", "TOKEN": "t"}
        for name, value in (variables | {"EVENT_PATH": "event.json", "OUTPUT": "outputs"}).items():
            monkeypatch.setenv(f"GITHUB_{name}", value)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield server


@pytest.fixture
def event(github, cli, monkeypatch):
    """Does on GitHub what the action says, and runs the workflow's first job. Gives the tiers to start."""
    runs = count(1)

    def happen(action, label=None, by="maintainer", seen=None):
        payload = github.happen(action, label, by)
        return handle(payload | {"pull_request": seen} if seen else payload)

    def handle(payload):
        Path("event.json").write_text(json.dumps(payload))
        monkeypatch.setenv("GITHUB_RUN_ID", str(next(runs)))
        result = cli("gate", "decide", *CONFIG)
        assert result.status == 0, result.err
        happen.outputs = dict(line.split("=", 1) for line in Path("outputs").read_text().splitlines())
        return [each["tier"] for each in json.loads(happen.outputs["start"])]

    happen.handle = handle
    return happen


@pytest.fixture
def publish(github, cli, tmp_path):
    def finish(job="success", sha="a" * 40, spoil=lambda run: None, **figures):
        shutil.rmtree("results", ignore_errors=True)
        run = run_folder(tmp_path / "results", case=fakes.case(hardware=Hardware("h100", gpus=2)), **figures)
        spoil(run)
        if run.path.exists():
            run.path.rename("results/h100")
        result = cli("gate", "publish", "base", "--sha", sha, "--results", "results", "--job", job, *CONFIG)
        assert result.status == 0, result.err
        return github.status("base")

    return finish
