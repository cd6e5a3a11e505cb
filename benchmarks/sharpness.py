"""How often `tunegate ab` is right about real llama.cpp, unchanged and slowed by 6%.

Run from the repository root: python -m benchmarks.sharpness [--busy N] [--unchanged] [--trials N] [AB OPTIONS]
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
from contextlib import ExitStack, contextmanager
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
def busy_processes(count: int) -> Iterator[None]:
    """Each has a session of its own, since the kernel may share the CPU between sessions first."""
    with ExitStack() as stack:
        for _ in range(count):
            # It ends with this process, however that ends.
            spin = f"import os\nwhile os.getppid() == {os.getpid()}: sum(range(10000))"
            spinner = stack.enter_context(subprocess.Popen([sys.executable, "-c", spin], start_new_session=True))
            stack.callback(spinner.kill)
        yield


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
    parser.add_argument("--busy", type=int, nargs="?", const=1, default=0, help="Run so many busy processes.")
    parser.add_argument("--unchanged", action="store_true", help="Count only false alarms.")
    parser.add_argument("--program", default=str(Path(sys.executable).with_name("tunegate")))
    settings, options = parser.parse_known_args()
    slowdowns = {"unchanged": SLOWDOWNS["unchanged"]} if settings.unchanged else SLOWDOWNS
    verdicts, seconds, sliced = defaultdict(Counter), defaultdict(list), Counter()
    with tempfile.TemporaryDirectory() as folder, busy_processes(settings.busy):
        library = build_slowdown(Path(folder))
        for _ in range(settings.trials):
            for engine, slowdown in slowdowns.items():
                started = time.monotonic()
                result = judge(settings.program, library, slowdown, options)
                seconds[engine].append(time.monotonic() - started)
                verdicts[engine][result["verdict"]] += 1
                sliced[engine] += " in turns" not in result["rig"]
                claims = [f"{c['verdict']} {c.get('ratio', 0):.3f} in {c.get('launches')}" for c in result["claims"]]
                print(f"{engine}: {result['verdict']} in {seconds[engine][-1]:.0f} s ({', '.join(claims)})", flush=True)
    for engine in slowdowns:
        print(f"{engine}: {dict(verdicts[engine])}, {fmean(seconds[engine]):.0f} s a verdict")
        print(f"{engine}: {sliced[engine]} of {settings.trials} stayed in slices")


if __name__ == "__main__":
    main()
