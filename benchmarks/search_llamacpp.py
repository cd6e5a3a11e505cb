"""The search on the built-in llama.cpp, against the whole grid. From the root: python -m benchmarks.search_llamacpp DIR

Each step keeps its result in DIR, so the benchmark goes on where it was stopped.
"""

import argparse
import json
import shlex
import subprocess
import sys
from pathlib import Path
from random import Random
from statistics import fmean

from tunegate import Arm, Case, Hardware, Workload
from tunegate.claims.figures import figure_of
from tunegate.claims.repeats import Repeats
from tunegate.experiment.loop import Context, Loop
from tunegate.experiment.rigs.engines import EngineRig, RigChoice
from tunegate.report.terminal import table
from tunegate.store.runs import Run
from tunegate_tunings import DEFAULT_MODEL

# llama.cpp's own defaults are the best here, and a search starts from stock. So this stock is a poor one.
ARGS = "--threads 1 --ctx-size 1024 -np 1 -ub 16 -fa off"
# A quantised V cache does not start without flash attention.
KNOBS = ("-ub=4,8,16,32,64", "-fa=on,off", "-ctk=f32,f16,bf16,q8_0", "-ctv=f16,bf16,q8_0")
COMBINATIONS = 120
# One request at a time. Several would race for each step, which moves a launch's figure by a quarter.
LOAD = Workload(input_len=64, output_len=3, num_prompts=3, max_concurrency=1, warmup=0)
_REMEASURED, _BLOCKS = 6, 5


def search(folder: Path, tries: int, seed: int, limit: int) -> dict:
    result = folder / f"{tries}-{seed}.json"
    if not result.exists():
        load = [
            f"--{name.replace('_', '-')}={getattr(LOAD, name)}"
            for name in ("input_len", "output_len", "num_prompts", "max_concurrency", "warmup")
        ]
        options = [f"--args={ARGS}", *(f"--vary={knob}" for knob in KNOBS), *load, f"--goodput=ttft:{limit}"]
        command = [sys.executable, "-m", "tunegate", "sweep", *options, f"--search={tries}", f"--seed={seed}"]
        output = subprocess.run([*command, "--rig=slices", "--json"], stdout=subprocess.PIPE, check=False).stdout
        result.write_text(json.dumps(json.loads(output)))
    return json.loads(result.read_text())


def words(settings: dict[str, str]) -> str:
    return shlex.join(word for pair in settings.items() for word in pair)


def remeasured(folder: Path, combinations: list[str]) -> dict[str, float]:
    """The best of many single launches is flattered, so the grid's best few meet the searches' leaders again."""
    arms = {f"c{number}": Arm("llamacpp", DEFAULT_MODEL, f"{ARGS} {text}") for number, text in enumerate(combinations)}
    case = Case("best", hardware=Hardware("cpu"), arms=arms, workloads={"load": LOAD})
    context = Context(Run(folder / "best"))
    with context.held:
        loop = Loop(case, context, EngineRig(case, context, RigChoice.SLICES))
        assert loop.settle([Repeats(arms=list(arms), count=_BLOCKS)])[0]
        figures = [figure_of(loop.evidence(), arm, "load", "request_throughput") for arm in arms]
    return {text: figure / max(figures) for text, figure in zip(combinations, figures, strict=True)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tries", type=int, default=12)
    parser.add_argument("--searches", type=int, default=10)
    parser.add_argument("--ttft", type=int, default=600, help="The limit, in ms.")
    options = parser.parse_args()
    options.folder.mkdir(exist_ok=True)
    whole = search(options.folder, COMBINATIONS, 0, options.ttft)
    rows = [row for row in whole["values"] if row["settings"]]
    within = {words(row["settings"]): row["figure"] for row in rows if not row["result"].startswith(("out", "failed"))}
    failed = sum(row["result"].startswith("failed") for row in rows)
    print(f"The grid: {whole['launches']} launches. Of {len(rows)}, {failed} failed and {len(within)} met the limit.")
    searches = [search(options.folder, options.tries, seed, options.ttft) for seed in range(1, options.searches + 1)]
    leaders = [words(each["leader"] or {}) for each in searches]
    best = sorted(within, key=within.get, reverse=True)[:_REMEASURED]
    shares = remeasured(options.folder, list(dict.fromkeys([*best, *leaders])))
    found = [[text, f"{shares[text]:.1%}", str(each["launches"])] for text, each in zip(leaders, searches, strict=True)]
    print(table(("leader", "share of the best", "launches"), found))
    print(f"Within 5%: {sum(shares[text] >= 0.95 for text in leaders)} of {len(leaders)} searches.")
    # Random search is replayed on the grid's own figures, brought to the same scale.
    scale = fmean(shares[text] / within[text] for text in best)
    truth = {text: figure * scale for text, figure in within.items()} | shares
    draw, hits = Random(0), []
    for _ in range(10_000):
        tried = [words(row["settings"]) for row in draw.sample(rows, options.tries)]
        leader = max(filter(within.__contains__, tried), key=within.get, default=None)
        hits.append(leader is not None and truth[leader] >= 0.95)
    print(f"Within 5%, with {options.tries} tries at random: {fmean(hits):.0%}.")


if __name__ == "__main__":
    main()
