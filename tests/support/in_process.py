"""Whole pytest sessions on the simulated rig, in this process, at a small part of a subprocess's cost."""

import io
import sys
from contextlib import chdir, redirect_stderr, redirect_stdout
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from tests.support.sessions import HEAD
from tests.support.simulation import SimulatedRig, speeds
from tunegate.store.runs import Run

# Claims that come out the same in every run.
CLAIMS = """
def holds(case): return case.tuned["load"].gains(at_least=0.1)
def is_false(case): return case.tuned["load"].gains(at_least=1.5)
def is_open(case): return case.tuned["load"].gains(at_least=1.0)
"""


def write_suite(folder, text, cases="fakes.case(max_launches=3)"):
    (folder / "pytest.ini").write_text("[pytest]")
    (folder / "test_it.py").write_text(f"{HEAD}{CLAIMS}case = case_fixture({cases})\n{text}")


def run_session(folder, *args, rig=SimulatedRig, plugins=(), **world):
    """The first makes folder/run, and later ones resume it."""

    def simulated_rig(case, context, *_):
        return rig(case, context.run.case(case.name).path, speeds(control=100, tuned=200), noise=0.002, **world)

    run, output = Run(folder / "run"), io.StringIO()
    where = f"--tunegate-{'resume' if run.exists() else 'run'}={run.path}"
    quiet = ["-q", "--capture=no", "--import-mode=importlib", "-pno:cacheprovider", "-pno:hypothesispytest"]
    with (
        chdir(folder),
        redirect_stdout(output),
        redirect_stderr(output),
        patch("tunegate.experiment.rigs.engines.EngineRig", simulated_rig),
        patch("tunegate.plugin.markers.declared", set()),
        patch("sys.dont_write_bytecode", True),
    ):
        status = pytest.main([*quiet, "-m", "cpu", where, *args], list(plugins))
    for name in [name for name in sys.modules if name.startswith("test_")]:
        del sys.modules[name]
    return SimpleNamespace(status=status, text=output.getvalue(), run=run)
