"""Frontiers on the built-in llama.cpp."""

import json
import subprocess
import sys


def test_one_set_of_launches_gives_two_frontiers(tmp_path, monkeypatch):
    monkeypatch.setenv("TUNEGATE_RUNS", str(tmp_path))
    options = ["--args=--threads 1", "--vary=-np=1,4", "--vary=max_concurrency=1,4", "--launches=2", "--rig=slices"]
    load = ["--input-len=2", "--output-len=16", "--num-prompts=1"]
    command = [sys.executable, "-m", "tunegate", "sweep", *options, *load, "--json"]
    found = json.loads(subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE).stdout)
    points = {(point["value"], point["max_concurrency"]): point for point in found["frontier"]}
    assert len(points) == 4
    assert points["4", 4]["tokens_per_user"] < points["1", 4]["tokens_per_user"]
