"""Frontiers on the built-in llama.cpp."""

import json
import subprocess
import sys

from tests.support.fakes import ROOT
from tunegate.store.runs import Run


def test_one_set_of_launches_gives_two_frontiers(tmp_path, monkeypatch):
    monkeypatch.setenv("TUNEGATE_RUNS", str(tmp_path))
    options = ["--args=--threads 1", "--vary=-np=1,4", "--vary=max_concurrency=1,4", "--launches=2", "--rig=slices"]
    load = ["--input-len=2", "--output-len=16", "--num-prompts=1"]
    command = [sys.executable, "-m", "tunegate", "sweep", *options, *load, "--json"]
    found = json.loads(subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE).stdout)
    points = {(point["value"], point["max_concurrency"]): point for point in found["frontier"]}
    assert len(points) == 4
    assert points["4", 4]["tokens_per_user"] < points["1", 4]["tokens_per_user"]


def test_a_loss_at_the_highest_load_alone_fails(tmp_path):
    session = [sys.executable, "-m", "pytest", "-q", "-m", "cpu", "engine_tests/few_slots/claims.py"]
    session += ["--tunegate-rig=slices", f"--tunegate-run={tmp_path}/run"]
    assert subprocess.run(session, cwd=ROOT).returncode == 1
    (claim,) = Run.open(tmp_path / "run").record().claims
    assert claim.verdict == "fail"
    assert ("c4", "output_throughput") in [(reason.workload, reason.metric) for reason in claim.finding.reasons]
