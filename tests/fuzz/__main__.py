"""Fuzzes one reader with Atheris: python -m tests.fuzz TARGET SECONDS. `make fuzz` runs them all."""

import random
import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["tunegate"]):
    from tests.fuzz.targets import SEEDS

name, seconds = sys.argv[1:]
target = {target.__name__: target for target in SEEDS}[name]
folder = Path("runs/fuzz", name)
(corpus := folder / "corpus").mkdir(parents=True, exist_ok=True)
for number, seed in enumerate(SEEDS[target]):
    (corpus / f"seed-{number}").write_text(seed)

AWKWARD = [b"-1", b"0", b"1e999", b"1e-320", b"9" * 400, b"NaN", b"null", b"[]", b"{}", b"\\ud800", b"\xff", b"0x"]


def mutate(data, max_size, seed):
    """Beside libFuzzer's own changes, values that byte flips seldom reach."""
    draw = random.Random(seed)
    if draw.random() < 0.8:
        return atheris.Mutate(data, max_size)
    start = draw.randrange(len(data) + 1)
    return (data[:start] + draw.choice(AWKWARD) + data[start + draw.randrange(4) :])[:max_size]


def test_one(data):
    target(data)
    # Now and then with a piece repeated, so that a short input can show a slow path.
    draw = random.Random(data)
    if data and draw.random() < 0.02:
        start = draw.randrange(len(data))
        target(data[:start] + data[start : start + draw.choice([1, 1, 2, 3, 8, 20])] * 20_000 + data[start:])


limits = [f"-max_total_time={seconds}", "-timeout=10", "-rss_limit_mb=1024", "-max_len=4096"]
output = [f"-artifact_prefix={folder}/", "-verbosity=0", "-print_final_stats=1"]
atheris.Setup([sys.argv[0], str(corpus), *output, *limits], test_one, custom_mutator=mutate)
atheris.Fuzz()
