"""How often `tunegate bisect` names the right one of 32 builds of real llama.cpp, the later ones slowed by 7%.

Run from the repository root: python -m benchmarks.real_bisect [--trials N] [BISECT OPTIONS]
"""

import argparse
import json
import os
import random
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.sharpness import LOAD, build_slowdown
from tests.support.builtin_engine import installed_server

BUILDS, SLOWDOWN = 32, 0.07


def write_builds(folder: Path, library: Path, first_bad: int) -> Path:
    """Each build is a script around the one engine. Lines count from 1."""
    scripts = [folder / f"build{line}" for line in range(1, BUILDS + 1)]
    for line, script in enumerate(scripts, 1):
        settings = [f"LD_PRELOAD={library}", f"SLOWDOWN={SLOWDOWN if line >= first_bad else 0}"]
        script.write_text(f'#!/bin/sh\nexec {shlex.join(["env", *settings, installed_server()])} "$@"\n')
        script.chmod(0o755)
    (listing := folder / "builds.txt").write_text("".join(f"{script}\n" for script in scripts))
    return listing


def bisect(listing: Path, options: list[str]) -> dict:
    command = [Path(sys.executable).with_name("tunegate"), "bisect", "--builds", listing, "--json"]
    env = {"TUNEGATE_RUNS": str(listing.parent / "runs"), **os.environ}
    done = subprocess.run(
        [*command, "--args", "--threads 1 --ctx-size 2048", *LOAD, *options], capture_output=True, env=env
    )
    if not done.stdout:
        sys.exit(done.stderr.decode())
    return json.loads(done.stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=10)
    settings, options = parser.parse_known_args()
    draw, good = random.Random(0), 0
    with tempfile.TemporaryDirectory() as name:
        library = build_slowdown(Path(name))
        for _ in range(settings.trials):
            truth, started = draw.randint(2, BUILDS), time.monotonic()
            answer = bisect(write_builds(Path(name), library, truth), options)
            good += answer["first_bad_line"] == truth and answer["launches"] <= 40
            print(
                f"first bad {truth}, named {answer['first_bad_line']}, "
                f"in {answer['launches']} launches and {time.monotonic() - started:.0f} s",
                flush=True,
            )
    print(f"Right within 40 launches: {good} of {settings.trials}")


if __name__ == "__main__":
    main()
