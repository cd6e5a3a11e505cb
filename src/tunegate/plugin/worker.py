"""The half that runs beside the tests: it marks them, gives them their case, and turns claims into outcomes."""

import os
import shlex
import signal
import threading
from collections.abc import Generator
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import TYPE_CHECKING, Any

import msgspec
import pytest

from tunegate.errors import TunegateError, UnavailableError
from tunegate.files import shown
from tunegate.model.cases import Case
from tunegate.model.records import JudgedClaim, Verdict
from tunegate.plugin import hardware_markers, named_markers
from tunegate.plugin.session import Options
from tunegate.report.claims import explain, properties
from tunegate.report.progress import Progress

if TYPE_CHECKING:
    from tunegate.claims.base import Claim
    from tunegate.experiment.arms import Experiment
    from tunegate.experiment.loop import Loop


def _params(item: pytest.Item | None) -> dict[str, Any]:
    return dict(getattr(getattr(item, "callspec", None), "params", {}))


def cases_of(item: pytest.Item | None) -> list[Case]:
    return [value for value in _params(item).values() if isinstance(value, Case)]


def _needs_of(item: pytest.Item, case: Case) -> set[str]:
    """The workloads and tasks that a test names. One that names nothing is taken to need every workload."""
    marks = list(item.iter_markers("needs"))
    named = {name for mark in marks for name in mark.args}
    named |= {str(value) for name, value in _params(item).items() if name in ("workload", "task")}
    return named if named or marks else set(case.workloads)


class Worker:
    def __init__(self, config: pytest.Config, options: Options) -> None:
        self._config, self._options = config, options
        self._loops: dict[str, Loop] = {}
        self._held = ExitStack()
        self._repeated: set[str] = set()  # cases that have had the launches that were asked for
        self._asked: list[dict[str, Any]] = []
        self._claims: list[JudgedClaim] = []
        self.cases: dict[str, Case] = {}
        self.needs: dict[str, set[str]] = {}
        with self._uncaptured():
            terminal = os.fdopen(os.dup(2), "w")
        config.add_cleanup(terminal.close)
        self._progress = Progress(terminal, in_place=False if hasattr(config, "workerinput") else None)
        config.addinivalue_line("markers", "needs(*names): the workloads and tasks that a tunegate test uses")

    def _uncaptured(self) -> AbstractContextManager[object]:
        capture = self._config.pluginmanager.get_plugin("capturemanager")
        return capture.global_and_fixture_disabled() if capture else nullcontext()

    def experiment(self, case: Case) -> "Experiment":
        from tunegate.experiment.arms import Experiment

        source = self._options.rejudge
        is_stored = source is not None and source.case(case.name).record_path.exists()
        if case.hardware.name not in named_markers(self._config) and not is_stored:
            if source:
                pytest.skip(f"{shown(source.path)} has no launches of {case.name}.")
            pytest.skip(f"Launches real engines, so it runs only with -m {case.hardware.name}.")
        if case.name not in self._loops:
            self._loops[case.name] = self._loop(case)
        return Experiment(self._loops[case.name])

    def _loop(self, case: Case) -> "Loop":
        from tunegate.experiment import smoke
        from tunegate.experiment.loop import Context, Loop
        from tunegate.experiment.rigs import Rig
        from tunegate.experiment.rigs.engines import EngineRig, RigChoice
        from tunegate.experiment.rigs.stored import StoredRig

        options = self._options
        case = smoke.shrunk(case) if options.smoke else case
        context = Context(
            options.run, options.baselines, options.deadline, self._progress, self._note, self._held, options.smoke
        )
        rig: Rig
        if options.rejudge:
            rig = StoredRig(case, options.rejudge, options.run)
        else:
            rig = EngineRig(case, context, RigChoice(options.rig), options.slots, self._uncaptured)
        return Loop(case, context, rig, self.needs[case.name])

    def _note(self, claim: "Claim", judged: JudgedClaim) -> None:
        from tunegate.claims.review import as_data

        self._claims.append(judged)
        self._asked.append(as_data(claim))

    def pytest_collectstart(self) -> None:
        known = {line.split(":")[0] for line in self._config.getini("markers")}
        for name in sorted(hardware_markers() - known):
            self._config.addinivalue_line("markers", f"{name}: tunegate cases for this hardware")

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        for case in cases_of(item):
            item.add_marker(case.hardware.name)

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None]:
        for item in items:
            for case in cases_of(item):
                if self.cases.setdefault(case.name, case) != case:
                    raise pytest.UsageError(f"Two different cases are named {case.name}.")
                if other := hardware_markers() & {m.name for m in item.iter_markers()} - {case.hardware.name}:
                    raise pytest.UsageError(
                        f"{item.nodeid} is marked {other.pop()}, but its case runs on {case.hardware.name}. "
                        "Remove the marker: it follows from the case."
                    )
        yield
        for item in items:
            for case in cases_of(item):
                self.needs.setdefault(case.name, set()).update(_needs_of(item, case))
        # A case's tests run together, so that it leases its hardware once.
        order = {name: place for place, name in enumerate(self.needs)}
        items.sort(key=lambda item: min((order[case.name] for case in cases_of(item)), default=-1))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self) -> None:
        # Here, because a fixture can make claims too.
        self._claims.clear()
        self._asked.clear()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        if not cases_of(item):
            return (yield)
        main = threading.current_thread() is threading.main_thread()
        previous = signal.signal(signal.SIGTERM, signal.default_int_handler) if main else None
        stopped: BaseException | None = None
        try:
            yield
        except (TunegateError, AssertionError, pytest.skip.Exception, pytest.xfail.Exception) as error:
            stopped = error
        finally:
            self._progress.clear()
            if previous is not None:
                signal.signal(signal.SIGTERM, previous)
        self._conclude(item, stopped)
        return None

    @pytest.hookimpl(tryfirst=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> None:
        for case in cases_of(pyfuncitem):
            if self._options.smoke and case.name not in self._repeated:
                from tunegate.experiment.smoke import try_every_arm

                self._repeated.add(case.name)
                try_every_arm(self._loops[case.name])
            self._loops[case.name].check()
            if self._options.launches and case.name not in self._repeated:
                self._repeat(self._loops[case.name])

    def _repeat(self, loop: "Loop") -> None:
        """The launches of --tunegate-launches. They are no test's claim, unless they went wrong."""
        from tunegate.claims.repeats import Repeats

        claim = Repeats(arms=loop.usable_arms(), count=self._options.launches)
        (judged,) = loop.settle([claim])
        self._repeated.add(loop.case.name)
        if judged.verdict is Verdict.INVALID:
            self._note(claim, judged)

    def _reproduce(self, item: pytest.Item) -> str:
        test = item.nodeid.removesuffix(f"@{cases_of(item)[0].name}")
        source = self._options.rejudge
        rejudge = [f"--tunegate-rejudge={shown(source.path)}"] if source else []
        return shlex.join(["pytest", "-m", cases_of(item)[0].hardware.name, *rejudge, test])

    def _conclude(self, item: pytest.Item, stopped: BaseException | None) -> None:
        """The claims decide, whether or not the test asserted them."""
        for claim in self._claims:
            item.user_properties += properties(claim)
        unproved = [claim for claim in self._claims if not claim]
        text = "\n".join([*map(explain, unproved), f"  To reproduce: {self._reproduce(item)}"])
        if any(claim.verdict is not Verdict.INCONCLUSIVE for claim in unproved):
            pytest.fail(text, pytrace=False)
        if isinstance(stopped, UnavailableError) and not self._options.strict:
            pytest.skip(str(stopped))
        if isinstance(stopped, TunegateError):
            pytest.fail(str(stopped), pytrace=False)
        if unproved:
            pytest.fail(text, pytrace=False) if self._options.strict else pytest.xfail(text)
        if stopped:
            raise stopped
        if not self._claims:
            pytest.fail("The test made no claim, so it measured nothing.", pytrace=False)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if cases_of(item):
            # An xfail mark would hide a claim that failed.
            refuted = any(claim.verdict in (Verdict.FAIL, Verdict.INVALID) for claim in self._claims)
            if report.skipped and refuted and call.when == "call":
                report.outcome = "failed"
                vars(report).pop("wasxfail", None)
            if self._options.strict and report.skipped:
                report.outcome, report.longrepr = "failed", f"Strict mode allows no skip: {report.longrepr}"
                vars(report).pop("wasxfail", None)
            # Plain data, which xdist carries to the controller.
            claims = msgspec.json.encode(self._claims if call.when == "call" else []).decode()
            asked = msgspec.json.encode(self._asked if call.when == "call" else []).decode()
            vars(report)["tunegate"] = {"claims": claims, "asked": asked, "reproduce": self._reproduce(item)}
        return report

    def pytest_runtest_teardown(self, nextitem: pytest.Item | None) -> None:
        coming = {case.name for case in cases_of(nextitem)}
        for name, loop in self._loops.items():
            if name not in coming:
                loop.release()

    def pytest_unconfigure(self) -> None:
        self.pytest_runtest_teardown(None)


WORKER = pytest.StashKey[Worker]()
