"""The pytest plugin. It only declares options until a suite uses a case."""

from __future__ import annotations

import argparse
import sys
import traceback
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from tunegate.plugin import markers

if TYPE_CHECKING:
    from tunegate.model.cases import Case

__all__ = ["case_fixture"]

_collecting: list[pytest.Config] = []


def case_fixture(*cases: Case) -> Any:
    """A fixture that runs a test once for each case. The test takes its hardware marker from the case."""
    markers.declared.update(case.hardware.name for case in cases)
    for config in _collecting[-1:]:
        # Now, because the rest of the module that is being imported may use the markers.
        _activate(config)
        config.pluginmanager.getplugin("tunegate-worker").pytest_collectstart()
    params = [pytest.param(case, id=case.name, marks=pytest.mark.xdist_group(case.name)) for case in cases]

    @pytest.fixture(params=params)
    def experiment(request: pytest.FixtureRequest) -> Any:
        return request.config.pluginmanager.getplugin("tunegate-worker").experiment(request.param)

    return experiment


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("tunegate").addoption
    add("--tunegate-plan", action="store_true", help="Print the launches and their GPU-hours, and start nothing.")
    add("--tunegate-smoke", action="store_true", help="Start each arm once, with a few requests. Never a pass.")
    # How `tunegate doctor` finds the selected cases. The diagnosis goes into this file.
    add("--tunegate-doctor", type=Path, help=argparse.SUPPRESS)
    # How `tunegate explain --profile` gets at a case.
    add("--tunegate-under-profiler", help=argparse.SUPPRESS)
    # The words of the `tunegate gate measure` that started this session.
    add("--tunegate-gate", help=argparse.SUPPRESS)
    add("--tunegate-case", metavar="NAME", help="Run only the tests of this case.")
    add("--tunegate-strict", action="store_true", help="Fail on a skip or an empty run too.")
    add("--tunegate-budget", metavar="TIME", help="Stop launching within TIME: 90m, 2h or 45s.")
    add("--tunegate-resume", metavar="RUN", type=Path, help="Go on with a run folder, and its options.")
    add("--tunegate-run", metavar="RUN", type=Path, help="Make the run folder here.")
    add("--tunegate-baselines", metavar="DIR", type=Path, help="Default: TUNEGATE_BASELINES, or baselines/.")
    add("--tunegate-launches", metavar="N", type=int, default=0, help="Launch every arm at least N times.")
    add("--tunegate-precision", metavar="FRACTION", help="Launch until each comparison is this sharp, such as 2%%.")
    add("--tunegate-for-baseline", action="store_true", help="Launch until the run is sharp enough for a baseline.")
    add("--tunegate-slots", metavar="N|auto", help="Run blocks side by side on up to N sets of GPUs. Default: 1.")
    add(
        "--tunegate-rig",
        choices=("auto", "turns", "slices"),
        help="How the arms share a CPU. Default: auto, which takes time slices where they are right.",
    )
    add("--tunegate-rejudge", metavar="RUN", type=Path, help="Judge the launches in a run folder, and start nothing.")


def _activate(config: pytest.Config) -> None:
    if config.pluginmanager.has_plugin("tunegate-worker"):
        return
    from tunegate.plugin.controller import Controller
    from tunegate.plugin.options import options_of
    from tunegate.plugin.worker import Worker

    worker = Worker(config, options_of(config))
    config.pluginmanager.register(worker, "tunegate-worker")
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(Controller(config, worker), "tunegate-controller")


@pytest.hookimpl(wrapper=True)
def pytest_sessionstart(session: pytest.Session) -> Generator[None]:
    config = session.config
    asked = any(value for name, value in vars(config.option).items() if name.startswith("tunegate_"))
    # xdist's controller collects nothing, so it cannot wait to see a case.
    if asked or markers.declared or (config.option.markexpr and config.getoption("dist", "no") != "no"):
        with _as_usage_error():
            _activate(config)
    return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests() -> Generator[None]:
    with _as_usage_error():
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report() -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    report = yield
    call = getattr(report, "call", None)
    if report.failed and call and call.excinfo and (message := _mistake(call.excinfo.value)):
        vars(report).update(longrepr=message, tunegate_worded=True)
    return report


@contextmanager
def _as_usage_error() -> Generator[None]:
    try:
        yield
    except Exception as error:
        if message := _mistake(error):
            raise pytest.UsageError(message) from None
        raise


def _mistake(error: BaseException | None) -> str:
    """A bad case or variable that is met on import, as one message in place of a traceback. Otherwise empty."""
    if not (errors := sys.modules.get("tunegate.errors")):
        return ""
    from tunegate.system.files import shown
    from tunegate.system.redaction import redact_text

    # pytest may have put an error of its own around it.
    while error is not None and not isinstance(error, errors.TunegateError):
        error = error.__cause__
    if error is None:
        return ""
    # The user's line is the last to run at a module's top level, since the rest are calls that it made.
    place = ""
    for frame in traceback.extract_tb(error.__traceback__):
        if frame.name == "<module>":
            place = f"{shown(Path(frame.filename))}:{frame.lineno}: "
    return redact_text(f"{place}{error}")


@pytest.hookimpl(wrapper=True)
def pytest_collection(session: pytest.Session) -> Generator[None, object, object]:
    _collecting.append(session.config)
    try:
        return (yield)
    finally:
        _collecting.pop()
