"""Runs the scaled-down case in an SGLang that is told of one of the two models of H100."""

import os
import subprocess
import sys

import msgspec

from tests.support.fakes import ROOT
from tunegate.store import baselines
from tunegate.store.records import write_record
from tunegate.store.runs import Run

MIB_OF_80_GB, MIB_OF_94_GB = 81_559, 95_830


def run_scaled(folder, models, card_mib, *options):
    # The shipped, quoted baseline, moved to the scaled-down case.
    shipped = baselines.load(ROOT / "baselines/h100/gemma4_dense.json")
    identity = msgspec.structs.replace(shipped.identity, device="CPU", device_count=0, arms={}, workloads={})
    write_record(folder / "cpu/gemma4_dense.json", msgspec.structs.replace(shipped, identity=identity))
    # Without bytecode files, every start of an engine compiles it again.
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    places = [f"--tunegate-run={folder}/run", f"--tunegate-baselines={folder}"]
    subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-m", "cpu", "engine_tests/scaled/claims.py", *places, *options],
        cwd=ROOT,
        env=env | {"TUNEGATE_MODELS": str(models), "H100_MIB": str(card_mib)},
    )
    return Run.open(folder / "run")
