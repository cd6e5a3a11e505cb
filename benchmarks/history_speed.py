"""How long `tunegate history` takes on a table of many series of a year, each with one drop.

Run from the repository root: python -m benchmarks.history_speed [SERIES ...]
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from datetime import date, timedelta
from pathlib import Path

DAYS = [str(date(2026, 1, 1) + timedelta(night)) for night in range(365)]


def write_table(path: Path, count: int) -> None:
    draw = random.Random(0)
    with path.open("w") as table:
        table.write("time,series,value\n")
        for series in range(count):
            drop = draw.randrange(10, 355)
            for night, day in enumerate(DAYS):
                table.write(f"{day},s{series},{draw.gauss(950 if night >= drop else 1000, 15):.1f}\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("series", type=int, nargs="*", default=[1000, 10000])
    for count in parser.parse_args().series:
        with tempfile.TemporaryDirectory() as folder:
            write_table(table := Path(folder, "history.csv"), count)
            started = time.monotonic()
            output = subprocess.check_output([Path(sys.executable).with_name("tunegate"), "history", table, "--json"])
            seconds = time.monotonic() - started
        print(f"{count:,} series: {seconds:.1f} s, {len(json.loads(output)['changes']):,} shifts", flush=True)


if __name__ == "__main__":
    main()
