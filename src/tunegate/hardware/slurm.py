"""Steps inside a Slurm allocation that someone else made. Nothing here schedules."""

import os
import re
import subprocess
import sys
from functools import cache

import msgspec

from tunegate import children
from tunegate.errors import UnavailableError
from tunegate.hardware.gpus import Gpu


def step(node: str) -> list[str]:
    return [
        "srun",
        "--overlap",
        "--nodes=1",
        "--ntasks=1",
        f"--nodelist={node}",
        "--export=ALL",
        "--unbuffered",
    ]


def _output(command: list[str]) -> str:
    try:
        done = children.output(command, timeout=120)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise UnavailableError(f"Slurm's {command[0]} did not run: {error}") from error
    if done.returncode:
        raise UnavailableError(f"Slurm's {command[0]} failed: {done.stderr.strip()[-300:]}")
    return done.stdout


@cache
def addresses() -> dict[str, str]:
    """The allocation's nodes, in order, with the address of each."""
    nodelist = os.environ.get("SLURM_JOB_NODELIST")
    if not nodelist:
        raise UnavailableError("this is not inside a Slurm allocation: use sbatch or salloc")
    names = _output(["scontrol", "show", "hostnames", nodelist]).split()
    table = _output(["scontrol", "--oneliner", "show", "node", nodelist])
    known = dict(re.findall(r"NodeName=(\S+).*?NodeAddr=(\S+)", table))
    return {name: known.get(name, name) for name in names}


def gpus_of(node: str) -> list[Gpu]:
    listing = _output([*step(node), sys.executable, "-m", "tunegate.hardware.gpus"])
    return msgspec.json.decode(listing.splitlines()[-1], type=list[Gpu])
