"""Whether an arm shows the same figures in time slices as alone, on real llama.cpp.

Run from the repository root: python -m benchmarks.own_clock [RUNS_OF_EACH]
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.sharpness import AB
from tunegate.model.metrics import GUARDED
from tunegate.report.terminal import table
from tunegate.store.runs import Run


def main(runs: int) -> None:
    rigs = ["turns", "slices"]
    with tempfile.TemporaryDirectory() as folder:
        for number in range(runs):
            for rig in rigs[:: -1 if number % 2 else 1]:
                command = [sys.executable, "-m", "tunegate", *AB, "--same", "--launches=2", f"--rig={rig}"]
                subprocess.run(command, env=os.environ | {"TUNEGATE_RUNS": folder}, capture_output=True)
        launches = [launch for run in Run.all_in(Path(folder)) for launch in run.case("ab").launches()]
    rows = []
    for metric in GUARDED:
        alone, sliced = (
            median(launch.measurements["load"].metrics[metric] for launch in launches if launch.rig == rig)
            for rig in rigs
        )
        rows.append([metric, f"{alone:.1f}", f"{sliced:.1f}", f"{sliced / alone - 1:+.1%}"])
    print(table(("metric", "alone", "in slices", "difference"), rows))


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 6)
