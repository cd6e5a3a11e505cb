"""Starts the paced server, and runs a client against it."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"

os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
os.environ |= {"VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1"}


@dataclass
class ClientRun:
    result: dict | None
    server: dict
    started: float
    user_seconds: float
    kernel_seconds: float
    peak_mb: float  # of its largest process


@contextmanager
def paced_server(**options: float) -> Iterator[str]:
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    command = [sys.executable, Path(__file__).with_name("paced_server.py"), *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield f"http://127.0.0.1:{server.stdout.readline().strip()}"
        finally:
            server.kill()


def run_client(program: str, line: str, url: str, result: str = "stdout", env: dict | None = None) -> ClientRun:
    """The command's own program is taken from the folder of `program`."""
    command = shlex.split(line)
    command[0] = str(Path(shutil.which(program)).with_name(command[0]))
    with tempfile.TemporaryDirectory() as folder, Path(folder, "stdout").open("w") as output:
        started = time.time()
        env = os.environ | (env or {})
        with subprocess.Popen(command, cwd=folder, env=env, stdout=output, stderr=subprocess.DEVNULL) as client:
            usage = os.wait4(client.pid, 0)[2]
        server = httpx.get(f"{url}/stats", trust_env=False, timeout=60).json()
        text = Path(folder, result).read_text() if Path(folder, result).exists() else ""
    if not text:
        print(f"No result. To see why: {shlex.join(command)}", file=sys.stderr)
    found = json.loads(text) if text else None
    return ClientRun(found, server, started, usage.ru_utime, usage.ru_stime, usage.ru_maxrss / 1024)
