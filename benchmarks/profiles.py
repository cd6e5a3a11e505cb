"""What `tunegate explain --profile` finds on real engines, and what a large trace costs.

Run from the repository root: python -m benchmarks.profiles {fa-off,builds,same,vllm,sglang,large} [--trials N]
vllm and sglang need `make engines`, and TUNEGATE_INSTALL_VLLM or _SGLANG.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support import traces

TUNEGATE = [sys.executable, "-m", "tunegate"]
LOAD = ["--input-len=256", "--output-len=12", "--num-prompts=2", "--warmup=0"]
SLOWED = [
    *("--input-len=32", "--output-len=16", "--num-prompts=2", "--warmup=0", "--env=OMP_NUM_THREADS=1"),
    f"--env=PYTHONPATH={Path(__file__).with_name('slow_operator').absolute()}",
    *("--control-env=SLOW_SHARE=0", "--tuned-env=SLOW_SHARE=0.05"),
]
ON_CPU = "--device cpu --attention-backend torch_native --context-length 2048 --max-total-tokens 16384"
ARMS = {
    "fa-off": ["--tuned=-fa off", *LOAD],
    "builds": ["--control-install=conda:llama.cpp=7700=cpu*", "--tuned-install=conda:llama.cpp=7880=cpu*", *LOAD],
    "same": ["--same", "--args=--threads 1", *LOAD],
    "vllm": ["--engine=vllm", "--args=--max-model-len 2048 --enforce-eager", "--env=VLLM_CPU_KVCACHE_SPACE=1", *SLOWED],
    "sglang": ["--engine=sglang", f"--args={ON_CPU}", *SLOWED],
}


def output_of(*words: str) -> dict:
    return json.loads(subprocess.run([*TUNEGATE, *words, "--json"], stdout=subprocess.PIPE).stdout)


def on_an_engine(name: str, trials: int, blocks: int) -> None:
    # Only the arms are wanted of this run, so it need not measure them.
    run = output_of("ab", *ARMS[name], "--rig=turns", "--smoke")["run"]
    for _ in range(trials):
        started = time.monotonic()
        found = output_of("explain", run, "--profile", f"--launches={blocks}")
        hotspots = [f"{each['name'][:50]} in {each['phase']} {each['share']:+.1%}" for each in found["hotspots"]]
        print(f"{time.monotonic() - started:.0f} s, total {found['total']['share']:+.1%}: {hotspots}", flush=True)
    print(f"The profiles are in {run}")


def large(size: int = 10**9) -> None:
    """All kernels and their launches, with short names. That is the most events that such a file can hold."""
    with tempfile.TemporaryDirectory() as folder:
        path, small = Path(folder, "large.json"), traces.write(Path(folder, "small.json"), traces.decoding())
        with path.open("w") as file:
            written, number = file.write('{"traceEvents": ['), 0
            while written < size:
                events = [traces.event("kernel", f"kernel{number % 50}", 10 * number + 5, 8, correlation=number)]
                events.append(traces.event("cuda_runtime", "cudaLaunchKernel", 10 * number, 4, correlation=number))
                if number % 500 == 0:
                    events.append(traces.step("step[DECODE bs=8]", 10 * number, 4990))
                written += file.write(json.dumps(events, indent=2)[1:-2] + ",")
                number += 1
            file.write("{}]}")
        started = time.monotonic()
        command = [*TUNEGATE, "explain", f"--control-trace={small}", f"--tuned-trace={path}"]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        print(
            f"{2 * number:,} events in {time.monotonic() - started:.0f} s, with {usage.ru_maxrss * 1024 / 1e6:.0f} MB"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=[*ARMS, "large"])
    parser.add_argument("--trials", type=int, default=1)
    parser.add_argument("--blocks", type=int, default=6)
    options = parser.parse_args()
    if options.what == "large":
        large()
    else:
        on_an_engine(options.what, options.trials, options.blocks)


if __name__ == "__main__":
    main()
