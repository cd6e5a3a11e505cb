"""What a search says where no knob matters, by seeded simulation. From the root: python -m benchmarks.search_winners"""

import argparse
import io
import json
import tempfile
from contextlib import chdir, redirect_stderr, redirect_stdout, suppress
from statistics import fmean

from tests.support import fakes
from tests.support.landscape import rig_for
from tunegate.cli import main as tunegate
from tunegate.report.terminal import table

KNOBS = ("--vary=-a=1..4", "--vary=-b=1..5", "--vary=-c=on,off", "--vary=-d=x,y,z")


def search(hardware: str, noise: float, seed: int) -> dict:
    output = io.TextIOWrapper(io.BytesIO())
    with (
        tempfile.TemporaryDirectory() as folder,
        chdir(folder),
        rig_for(lambda settings, workload: {"speed": 100}, noise, seed),
        redirect_stdout(output),
        redirect_stderr(io.StringIO()),
        suppress(SystemExit),
    ):
        options = [f"--model={fakes.ENGINE}", f"--hardware={hardware}", f"--seed={seed}"]
        tunegate(["sweep", *KNOBS, *options, "--search=15", "--json"])
    return json.loads(output.buffer.getvalue())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200)
    trials, rows = parser.parse_args().trials, []
    for hardware, noise in (("h100", 0.015), ("cpu", 0.05)):
        found = [search(hardware, noise, seed) for seed in range(trials)]
        said = [(each["winner"], each["beats_stock"], any(e["gain"] for e in each["effects"])) for each in found]
        rates = [f"{fmean(map(bool, column)):.1%}" for column in zip(*said, strict=True)]
        rows.append([hardware, f"{noise:.1%}", *rates, f"{fmean(each['launches'] for each in found):.0f}"])
    print(table(("hardware", "noise", "a winner", "beats stock", "a knob mattered", "launches"), rows))


if __name__ == "__main__":
    main()
