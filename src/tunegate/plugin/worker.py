"""The half that runs beside the tests: it marks them, gives them their case, and turns claims into outcomes."""

import os
from collections.abc import Generator
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from functools import cached_property
from pathlib import Path
from signal import SIGHUP, SIGTERM
from typing import TYPE_CHECKING, Any

import pytest

from tunegate.errors import InputError, StorageError, TunegateError, UnavailableError, unknown
from tunegate.model.cases import Case
from tunegate.model.findings import JudgedClaim, Verdict
from tunegate.model.specs import Profile, Rejudge, RunSpec, Smoke, command_for
from tunegate.plugin import endings, selection
from tunegate.plugin.markers import hardware_markers
from tunegate.plugin.options import Options
from tunegate.plugin.selection import cases_of, name_of
from tunegate.report.progress import Progress
from tunegate.store.runs import Run
from tunegate.system import signals
from tunegate.system.files import shown
from tunegate.system.redaction import redact_text

if TYPE_CHECKING:
    from tunegate.claims.base import Claim
    from tunegate.experiment.arms import Experiment
    from tunegate.experiment.loop import Loop
    from tunegate.experiment.session import Session


class Worker:
    def __init__(self, config: pytest.Config, options: Options) -> None:
        self.options, self._config, self._spec = options, config, options.spec
        self.cases: dict[str, Case] = {}
        self.needs: dict[str, set[str]] = {}
        self.output: dict[str, Any] = getattr(config, "workeroutput", {})  # for the controller
        self._loops: dict[str, Loop] = {}
        self._prepared: set[str] = set()  # cases that have had the launches that the options ask for
        self._carried = endings.Carried()  # by the test's next report
        self._has_claimed = False
        self._deferred: list[UnavailableError] | None = None  # within a test: why claims could not be judged
        with self._uncaptured():
            self._terminal = os.fdopen(os.dup(2), "w")
        self._progress = Progress(self._terminal, in_place=False if hasattr(config, "workerinput") else None)
        config.addinivalue_line("markers", "needs(*names): the workloads and tasks that a tunegate test uses")

    def _uncaptured(self) -> AbstractContextManager[object]:
        capture = self._config.pluginmanager.get_plugin("capturemanager")
        return capture.global_and_fixture_disabled() if capture else nullcontext()

    def experiment(self, case: Case) -> "Experiment":
        if not self.is_asked_for(case):
            if not isinstance(self._spec.purpose, Rejudge):
                pytest.skip(f"Launches real engines, so it runs only with -m {case.hardware.name}.")
            source = Run(Path(self._spec.purpose.source))
            if not source.case(case.name).record_path.exists():
                pytest.skip(f"{shown(source.path)} has no launches of {case.name}.")
        from tunegate.experiment.arms import Experiment

        return Experiment(self._loop(case), for_baseline=self._spec.for_baseline, defer=self._defer)

    def profile(self, asked: Profile) -> None:
        from tunegate.studies.profile import launch

        if asked.case not in self.needs:
            raise unknown("case", asked.case, self.needs)
        # The loop's case has the arm of a live baseline too.
        with closing(self._progress):
            launch(self._loop(self.cases[asked.case]).case, asked, self._progress)

    def _defer(self, error: UnavailableError) -> None:
        if self._deferred is None:
            raise error
        self._deferred.append(error)

    def is_asked_for(self, case: Case) -> bool:
        return self._spec.names_marker(case.hardware.name)

    def _loop(self, case: Case) -> "Loop":
        if case.name not in self._loops:
            self._loops[case.name] = self._session.loop(case, self.needs[case.name])
        return self._loops[case.name]

    @cached_property
    def _session(self) -> "Session":
        from tunegate.experiment.loop import Context
        from tunegate.experiment.session import Session

        context = Context(
            run=self.options.run,
            baselines=self.options.baselines,
            deadline=self.options.deadline,
            progress=self._progress,
            on_judged=self._note,
            retry_invalid=bool(self._config.option.tunegate_resume),
        )
        return Session(self._spec, context, list(self.cases.values()), self._uncaptured)

    def _note(self, claim: "Claim", judged: JudgedClaim) -> None:
        from tunegate.claims.review import as_data

        self._has_claimed = True
        self._carried.claims.append(judged)
        self._carried.asked.append(as_data(claim))

    def pytest_collectstart(self) -> None:
        known = {line.split(":")[0] for line in self._config.getini("markers")}
        for name in sorted(hardware_markers() - known):
            self._config.addinivalue_line("markers", f"{name}: tunegate cases for this hardware")

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        for case in cases_of(item):
            item.add_marker(case.hardware.name)

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None]:
        collected = list(items)
        yield
        try:
            self._select(collected, items)
        except TunegateError as error:
            if "tunegate" not in getattr(self._config, "workerinput", {}):
                raise pytest.UsageError(redact_text(str(error))) from error
            # In a worker of xdist, an error would come out as that of a crashed process.
            self.output["tunegate_refusal"] = redact_text(str(error))
            items.clear()

    def _select(self, collected: list[pytest.Item], selected: list[pytest.Item]) -> None:
        self.cases = selection.suite_of(collected)
        only_case = self._config.option.tunegate_case
        if only_case and only_case not in self.cases:
            raise unknown("case", only_case, self.cases)
        self._config.hook.pytest_deselected(items=[item for item in selected if not self._is_wanted(item)])
        selected[:] = filter(self._is_wanted, selected)
        self.needs = selection.needs_of(selected)
        # A case's tests run together, so that it leases its hardware once.
        order = {name: place for place, name in enumerate(self.needs)}
        selected.sort(key=lambda item: min((order[case.name] for case in cases_of(item)), default=-1))
        dropped = set(collected) - set(selected)
        left_out = [name_of(item.nodeid) for item in dropped if any(map(self.is_asked_for, cases_of(item)))]
        self.output["tunegate_left_out"] = left_out
        for case in (self.cases[name] for name in self.needs if self._config.option.tunegate_resume):
            if self.is_asked_for(case):
                self._loop(case).require_resumable()
            elif self.options.run.case(case.name).record_path.exists():
                raise InputError(f"To resume {case.name}, add: -m {case.hardware.name}")

    def _is_wanted(self, item: pytest.Item) -> bool:
        only_case, only_tests = self._config.option.tunegate_case, self.options.only_tests
        if only_case and self.cases[only_case] not in cases_of(item):
            return False
        # A file stands for its tests if it could not be collected.
        test = name_of(item.nodeid)
        return not only_tests or test in only_tests or test.partition("::")[0] in only_tests

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        # Ctrl-C is left to pytest and its debugger.
        with signals.as_interruptions(SIGTERM, SIGHUP) if cases_of(item) else nullcontext():
            return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self) -> None:
        # Here, because a fixture can make claims too.
        self._carried, self._has_claimed = endings.Carried(), False

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        self._deferred = []
        try:
            yield
        finally:
            deferred, self._deferred = self._deferred, None
        if deferred:
            raise deferred[0]
        if cases_of(item) and not self._has_claimed:
            pytest.fail("The test made no claim, so it measured nothing.", pytrace=False)

    @pytest.hookimpl(tryfirst=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> None:
        for case in cases_of(pyfuncitem):
            loop = self._loops[case.name]
            if not self._spec.for_baseline:
                loop.expect(selection.needs_after(pyfuncitem, case))
            if isinstance(self._spec.purpose, Smoke) and case.name not in self._prepared:
                from tunegate.experiment.smoke import try_every_arm

                self._prepared.add(case.name)
                try_every_arm(loop)
            loop.check()
            if self._spec.launches and case.name not in self._prepared:
                self._repeat(loop)

    def _repeat(self, loop: "Loop") -> None:
        """The launches of --tunegate-launches. They are no test's claim, unless they went wrong."""
        from tunegate.claims.repeats import Repeats

        claim = Repeats(arms=loop.usable_arms(), count=self._spec.launches)
        (judged,) = loop.settle([claim])
        self._prepared.add(loop.case.name)
        if judged.verdict is Verdict.INVALID:
            self._note(claim, judged)

    def _reproduce(self, item: pytest.Item) -> str:
        file = os.path.relpath(item.path, self._config.invocation_params.dir)
        words = ["-m", cases_of(item)[0].hardware.name, f"{file}::{name_of(item.nodeid).partition('::')[2]}"]
        return command_for(RunSpec(words=words, purpose=self._spec.purpose, baselines=self._spec.baselines))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        error = call.excinfo.value if call.excinfo else None
        if cases_of(item):
            self._progress.clear()
            self._decide(item, report, error)
        if report.skipped:
            endings.settle_skip(report, error, strict=self._spec.strict)
        endings.hide_secrets(report)
        return report

    def _decide(self, item: pytest.Item, report: pytest.TestReport, error: BaseException | None) -> None:
        carried = endings.Carried()
        # The claims of a set-up that went well are decided with those of the test.
        if not (report.when == "setup" and report.passed):
            carried, self._carried = self._carried, carried
        carried.reproduce = self._reproduce(item)
        carried.uses_the_run = any(self.is_asked_for(case) or case.name in self._loops for case in cases_of(item))
        if isinstance(error, StorageError):
            carried.fatal = str(error)
        endings.conclude(item, report, error, carried)
        carried.attach(report)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_make_collect_report(self) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        endings.hide_secrets(report)
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self, nextitem: pytest.Item | None) -> Generator[None]:
        try:
            return (yield)
        finally:
            self._release(but={case.name for case in cases_of(nextitem)})

    def _release(self, but: set[str]) -> None:
        for name, loop in self._loops.items():
            if name not in but:
                loop.release()

    def pytest_unconfigure(self) -> None:
        self._release(but=set())
        with suppress(OSError):  # it has hung up
            self._terminal.close()
