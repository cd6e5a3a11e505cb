"""The search on measured GPU results. From the root: python -m benchmarks.search_table TABLE.csv

TABLE is silicon_sample.csv of ai-dynamo/aiconfigurator (Apache-2.0). Each group of model, system and lengths with
at least 40 configurations is one problem: the most throughput for each GPU, with TPOT under the group's median.
"""

import argparse
import csv
import math
from collections import defaultdict
from pathlib import Path
from random import Random
from statistics import fmean, median

from tunegate.report.terminal import table
from tunegate.stats.surrogate import Observation, Surrogate
from tunegate.studies.grid import Grid

GROUP = ("model_path", "system", "isl", "osl")
KNOBS = ("backend", "precision", "batch_size", "tp_size", "pp_size", "attention_dp_size", "moe_tp_size", "moe_ep_size")
TRIES = (10, 15)
NOISE = 0.015


def problems(path: Path) -> list[list[tuple[list[float], float, float]]]:
    """For each configuration: its point, its throughput for each GPU, and its TPOT over the limit."""
    groups = defaultdict(dict)
    with path.open() as file:
        for row in csv.DictReader(file):
            if row["mode"] == "agg":
                groups[tuple(map(row.get, GROUP))][tuple(row[name] or "1" for name in KNOBS)] = row
    found = []
    for rows in groups.values():
        if len(rows) >= 40:
            grid = Grid({name: sorted({key[place] for key in rows}) for place, name in enumerate(KNOBS)})
            limit = median(float(row["silicon_tpot_ms"]) for row in rows.values())
            found.append(
                [
                    (
                        grid.point(dict(zip(KNOBS, key, strict=True))),
                        per_gpu(row),
                        float(row["silicon_tpot_ms"]) / limit,
                    )
                    for key, row in rows.items()
                ]
            )
    return found


def per_gpu(row: dict[str, str]) -> float:
    """The batch is that of one rank of attention."""
    seconds = (float(row["silicon_ttft_ms"]) + (int(row["osl"]) - 1) * float(row["silicon_tpot_ms"])) / 1000
    return int(row["batch_size"]) * int(row["osl"]) / seconds / (int(row["tp_size"]) * int(row["pp_size"]))


def search(problem: list, at_once: int, seed: int) -> list[bool]:
    """For each number of tries, whether the leader is within 5% of the best. With 0 at once, it tries at random."""
    draw, seen = Random(seed), {}
    left = draw.sample(range(len(problem)), len(problem))
    while len(seen) < max(TRIES):
        places = [0]
        if seen and at_once:
            places = Surrogate(list(seen.values())).choose([[problem[number][0]] for number in left], at_once)
        for number in [left[place] for place in places]:
            left.remove(number)
            point, throughput, strain = problem[number]
            merit = math.log(throughput) + draw.gauss(0, NOISE)
            seen[number] = Observation(point, merit, math.log(strain) + draw.gauss(0, NOISE))
    best, results = max(throughput for _, throughput, strain in problem if strain < 1), []
    for tries in TRIES:
        # One that only seemed to meet the limit is put out by the fresh blocks.
        within = [number for number in list(seen)[:tries] if seen[number].strain < 0 and problem[number][2] < 1]
        leader = max(within, key=lambda number: seen[number].merit, default=None)
        results.append(leader is not None and problem[leader][1] >= 0.95 * best)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("--searches", type=int, default=20, help="Of each group.")
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    found, rows = problems(options.table), []
    seeds = range(options.first_seed, options.first_seed + options.searches)
    for name, at_once in (("at random", 0), ("one at a time", 1), ("three at a time", 3)):
        results = [search(problem, at_once, seed) for problem in found for seed in seeds]
        rows.append([name, *(f"{fmean(column):.0%}" for column in zip(*results, strict=True))])
    print(f"{len(found)} groups. The leader is within 5% of the best:")
    print(table(("search", *(f"{tries} tries" for tries in TRIES)), rows))


if __name__ == "__main__":
    main()
