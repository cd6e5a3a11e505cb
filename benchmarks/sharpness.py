"""How often `tunegate ab` is right about real llama.cpp, unchanged and slowed by 6%.

Run from the repository root: python -m benchmarks.sharpness [--busy] [--trials N] [--program TUNEGATE] [AB OPTIONS]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from statistics import fmean

LOAD = ["--input-len", "40", "--output-len", "12", "--num-prompts", "5", "--max-concurrency", "1"]
AB = ["ab", "--args", "--threads 1 --ctx-size 2048", *LOAD, "--tolerance", "0.03", "--latency-tolerance", "0.15"]
# "0.0" and the control's "0" burn nothing, but make the arms differ, so that `ab` stops at its first verdict.
SLOWDOWNS = {"unchanged": "0.0", "6% slower": "0.06"}


def build_slowdown(folder: Path) -> Path:
    library = folder / "slowdown.so"
    source = Path(__file__).parents[1] / "tools/slowdown.c"
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", "-o", library, source], check=True)
    return library


@contextmanager
def one_busy_core() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as spinner:
        try:
            yield
        finally:
            spinner.kill()


def judge(program: str, library: Path, slowdown: str, options: list[str]) -> dict:
    control = [f"--control-env=LD_PRELOAD={library}", "--control-env=SLOWDOWN=0"]
    tuned = [f"--tuned-env=LD_PRELOAD={library}", f"--tuned-env=SLOWDOWN={slowdown}"]
    env = {"TUNEGATE_RUNS": str(library.parent / "runs"), **os.environ}
    done = subprocess.run([program, *AB, *control, *tuned, *options, "--json"], capture_output=True, env=env)
    if not done.stdout:
        sys.exit(done.stderr.decode())
    return json.loads(done.stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--busy", action="store_true", help="Keep one core busy.")
    parser.add_argument("--program", default=str(Path(sys.executable).with_name("tunegate")))
    settings, options = parser.parse_known_args()
    verdicts, seconds = defaultdict(Counter), defaultdict(list)
    with tempfile.TemporaryDirectory() as folder, one_busy_core() if settings.busy else nullcontext():
        library = build_slowdown(Path(folder))
        for _ in range(settings.trials):
            for engine, slowdown in SLOWDOWNS.items():
                started = time.monotonic()
                result = judge(settings.program, library, slowdown, options)
                seconds[engine].append(time.monotonic() - started)
                verdicts[engine][result["verdict"]] += 1
                claims = [f"{c['verdict']} {c.get('ratio', 0):.3f} in {c.get('launches')}" for c in result["claims"]]
                print(f"{engine}: {result['verdict']} in {seconds[engine][-1]:.0f} s ({', '.join(claims)})", flush=True)
    for engine in SLOWDOWNS:
        print(f"{engine}: {dict(verdicts[engine])}, {fmean(seconds[engine]):.0f} s a verdict")


if __name__ == "__main__":
    main()
