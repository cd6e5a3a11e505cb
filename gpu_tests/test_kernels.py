"""`tunegate explain` on traces of real CUDA kernels, some in a graph. Without a GPU, they are the CPU's operators."""

import json
import os
import subprocess
import sys
from pathlib import Path

from tunegate import Hardware
from tunegate.hosts import leases

ENGINE_PYTHON = os.environ.get("ENGINE_PYTHON") or sys.executable
LAUNCHES = 4


def test_the_added_kernel_is_named_in_both_phases(tmp_path):
    has_gpu = bool(leases.gpus_in_reach(Hardware("gpu", gpus=1)))
    script, options = Path(__file__).with_name("trace_attention.py"), []
    for number in range(LAUNCHES):
        for side, slow in (("control", "no"), ("tuned", "yes")):
            trace = tmp_path / f"{side}{number}.json"
            command = [ENGINE_PYTHON, script, trace, "cuda:0" if has_gpu else "cpu", slow]
            subprocess.run(command, check=True, env=os.environ | {"OMP_NUM_THREADS": "1"})
            options.append(f"--{side}-trace={trace}")
    done = subprocess.run([sys.executable, "-m", "tunegate", "explain", *options, "--json"], stdout=subprocess.PIPE)
    print(done.stdout.decode())
    found = json.loads(done.stdout)
    added = [each for each in found["hotspots"] if ("scan" if has_gpu else "cumsum") in each["name"].lower()]
    assert {each["phase"] for each in added} == {"prefill", "decode"}
    assert {each["kind"] for each in added} == {"device" if has_gpu else "host"}
    assert all(bool(facts["kernels_in_graphs"]) == has_gpu for facts in found["traces"])
