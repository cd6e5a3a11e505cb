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

    def simulated_rig(case, context, *_, **__):
        return rig(case, context.run.case(case.name).path, speeds(control=100, tuned=200), noise=0.002, **world)

    run = Run(folder / "run")
    where = f"--tunegate-{'resume' if run.exists() else 'run'}={run.path}"
    with chdir(folder), patch("tunegate.experiment.session.EngineRig", simulated_rig):
        result = pytest_here("-m", "cpu", where, *args, plugins=plugins)
    result.run = run
    return result


def pytest_here(*args, plugins=()):
    output = io.StringIO()
    quiet = "-q --capture=no --import-mode=importlib -pno:cacheprovider -pno:hypothesispytest"
    with (
        redirect_stdout(output),
        redirect_stderr(output),
        patch.dict("os.environ", PYTEST_ADDOPTS=quiet),
        patch("tunegate.plugin.markers.declared", set()),
        patch("sys.dont_write_bytecode", True),
    ):
        status = pytest.main(list(args), list(plugins))
    for name in [name for name in sys.modules if name.startswith("test_")]:
        del sys.modules[name]
    return SimpleNamespace(status=status, text=output.getvalue())
