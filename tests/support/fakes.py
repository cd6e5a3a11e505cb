"""Cases on the fake engine, and what it leaves behind."""

import json
import os
import socket
import time
import venv
from pathlib import Path

import psutil

from tunegate import Arm, Case, Hardware, Workload

ROOT = Path(__file__).parents[2]
ENGINE = str(Path(__file__).with_name("fake_engine.py"))
LOAD = Workload(input_len=8, output_len=4, num_prompts=2, warmup=0)


def arm(args="", **fields):
    return Arm("llamacpp", ENGINE, args, install=ENGINE, **fields)


def case(control="-np 1", tuned="", name="fake", **fields):
    defaults = {"hardware": Hardware("cpu"), "workloads": {"load": LOAD}, "ready_timeout": 60}
    return Case(name, **{"arms": {"control": arm(control), "tuned": arm(tuned)}, **defaults, **fields})


def starts():
    path = Path(os.environ["FAKE_TRACES"], "starts")
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def requests():
    """Of each engine, in the order of their starts. Those that score a reply are left out."""
    paths = [Path(os.environ["FAKE_TRACES"], f"requests-{each['pid']}") for each in starts()]
    sent = [map(json.loads, path.read_text().splitlines()) for path in paths]
    return [[request for request in launch if not _scores_a_reply(request)] for launch in sent]


def _scores_a_reply(request):
    return "max_tokens" not in request or ("logprobs" in request and "ignore_eos" in request)


def survivors():
    return [each["pid"] for each in starts() if psutil.pid_exists(each["pid"])]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()) and time.monotonic() < deadline:
        time.sleep(0.05)
    return found


def venv_with(folder, package, version):
    venv.create(folder, symlinks=True)
    packages = next(folder.glob("lib/*/site-packages"))
    (info := packages / f"{package}-{version}.dist-info").mkdir()
    (info / "METADATA").write_text(f"Name: {package}\nVersion: {version}\n")
    (packages / f"{package}.py").touch()
