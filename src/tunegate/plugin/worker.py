"""The half that runs beside the tests: it marks them, gives them their case, and turns claims into outcomes."""

import os
from collections.abc import Generator
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cached_property, partial
from signal import SIGHUP, SIGTERM
from typing import TYPE_CHECKING, Any, TextIO

import pytest

from tunegate.errors import InputError, StorageError, TunegateError, UnavailableError, unknown
from tunegate.model.cases import Case
from tunegate.model.findings import JudgedClaim, Verdict
from tunegate.model.specs import Rejudge, RunSpec, Smoke, command_for
from tunegate.plugin import endings, selection
from tunegate.plugin.markers import hardware_markers, named_markers
from tunegate.plugin.options import Options
from tunegate.plugin.selection import cases_of, name_of
from tunegate.report.progress import Progress
from tunegate.system import signals
from tunegate.system.files import shown
from tunegate.system.redaction import redact_text

if TYPE_CHECKING:
    from tunegate.claims.base import Claim
    from tunegate.experiment.arms import Experiment
    from tunegate.experiment.loop import Loop
    from tunegate.experiment.session import Session


def _close(terminal: TextIO) -> None:
    with suppress(OSError):  # it has hung up
        terminal.close()


class Worker:
    def __init__(self, config: pytest.Config, options: Options) -> None:
        self._config, self._options, self._spec = config, options, options.spec
        self._loops: dict[str, Loop] = {}
        self._repeated: set[str] = set()  # cases that have had the launches that were asked for
        self._asked: list[dict[str, Any]] = []
        self._claims: list[JudgedClaim] = []
        self._deferred: list[UnavailableError] = []  # why claims of the running test could not be judged
        self._is_in_a_test = False
        self._decided = 0  # of those claims, how many a report has carried
        self.left_out: list[str] = []
        self.cases: dict[str, Case] = {}
        self.needs: dict[str, set[str]] = {}
        with self._uncaptured():
            terminal = os.fdopen(os.dup(2), "w")
        config.add_cleanup(partial(_close, terminal))
        self._progress = Progress(terminal, in_place=False if hasattr(config, "workerinput") else None)
        config.addinivalue_line("markers", "needs(*names): the workloads and tasks that a tunegate test uses")

    def _uncaptured(self) -> AbstractContextManager[object]:
        capture = self._config.pluginmanager.get_plugin("capturemanager")
        return capture.global_and_fixture_disabled() if capture else nullcontext()

    def experiment(self, case: Case) -> "Experiment":
        from tunegate.experiment.arms import Experiment

        is_rejudged = isinstance(self._spec.purpose, Rejudge)
        source = self._session.source
        if not self.is_asked_for(case) and not (is_rejudged and source.case(case.name).record_path.exists()):
            if is_rejudged:
                pytest.skip(f"{shown(source.path)} has no launches of {case.name}.")
            pytest.skip(f"Launches real engines, so it runs only with -m {case.hardware.name}.")
        return Experiment(self._loop(case), for_baseline=self._spec.for_baseline, defer=self._defer)

    def _defer(self, error: UnavailableError) -> None:
        if not self._is_in_a_test:
            raise error
        self._deferred.append(error)

    def is_asked_for(self, case: Case) -> bool:
        return case.hardware.name in named_markers(self._config)

    def _loop(self, case: Case) -> "Loop":
        if case.name not in self._loops:
            self._loops[case.name] = self._session.loop(case, self.needs[case.name])
        return self._loops[case.name]

    @cached_property
    def _session(self) -> "Session":
        from tunegate.experiment.loop import Context
        from tunegate.experiment.session import Session

        options = self._options
        context = Context(
            run=options.run,
            baselines=options.baselines,
            deadline=options.deadline,
            progress=self._progress,
            on_judged=self._note,
            retry_invalid=options.resume,
        )
        return Session(self._spec, context, list(self.cases.values()), self._uncaptured)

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
        collected = list(items)
        yield
        try:
            self._select(collected, items)
        except TunegateError as error:
            if "tunegate" not in getattr(self._config, "workerinput", {}):
                raise pytest.UsageError(redact_text(str(error))) from error
            # In a worker of xdist, an error would come out as that of a crashed process.
            self._tell_controller("refusal", redact_text(str(error)))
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
        self.left_out = sorted(name_of(item.nodeid) for item in dropped if any(map(self.is_asked_for, cases_of(item))))
        self._tell_controller("left_out", self.left_out)
        for case in (self.cases[name] for name in self.needs if self._options.resume):
            if self.is_asked_for(case):
                self._loop(case).require_resumable()
            elif self._options.run.case(case.name).record_path.exists():
                raise InputError(f"To resume {case.name}, add: -m {case.hardware.name}")

    def _is_wanted(self, item: pytest.Item) -> bool:
        only_case, only_tests = self._config.option.tunegate_case, self._options.only_tests
        if only_case and self.cases[only_case] not in cases_of(item):
            return False
        # A file stands for its tests if it could not be collected.
        test = name_of(item.nodeid)
        return not only_tests or test in only_tests or test.partition("::")[0] in only_tests

    def _tell_controller(self, name: str, value: object) -> None:
        getattr(self._config, "workeroutput", {})[f"tunegate_{name}"] = value

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        # Ctrl-C is left to pytest and its debugger.
        with signals.as_interruptions(SIGTERM, SIGHUP) if cases_of(item) else nullcontext():
            return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self) -> None:
        # Here, because a fixture can make claims too.
        self._claims, self._asked, self._decided = [], [], 0

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        self._deferred, self._is_in_a_test = [], True
        try:
            yield
        finally:
            self._is_in_a_test = False
        if self._deferred:
            raise self._deferred[0]
        if cases_of(item) and not self._claims:
            pytest.fail("The test made no claim, so it measured nothing.", pytrace=False)

    @pytest.hookimpl(tryfirst=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> None:
        for case in cases_of(pyfuncitem):
            if isinstance(self._spec.purpose, Smoke) and case.name not in self._repeated:
                from tunegate.experiment.smoke import try_every_arm

                self._repeated.add(case.name)
                try_every_arm(self._loops[case.name])
            self._loops[case.name].check()
            if self._spec.launches and case.name not in self._repeated:
                self._repeat(self._loops[case.name])

    def _repeat(self, loop: "Loop") -> None:
        """The launches of --tunegate-launches. They are no test's claim, unless they went wrong."""
        from tunegate.claims.repeats import Repeats

        claim = Repeats(arms=loop.usable_arms(), count=self._spec.launches)
        (judged,) = loop.settle([claim])
        self._repeated.add(loop.case.name)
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
        if cases_of(item):
            self._progress.clear()
            self._decide(item, report, call.excinfo.value if call.excinfo else None).attach(report)
        if self._spec.strict:
            endings.forbid_skip(report)
        endings.hide_secrets(report)
        return report

    def _decide(self, item: pytest.Item, report: pytest.TestReport, error: BaseException | None) -> endings.Carried:
        carried = endings.Carried(
            reproduce=self._reproduce(item),
            uses_the_run=any(self.is_asked_for(case) or case.name in self._loops for case in cases_of(item)),
            fatal=str(error) if isinstance(error, StorageError) else "",
        )
        # The claims of a set-up that went well are decided with those of the test.
        if not (report.when == "setup" and report.passed):
            carried.claims, carried.asked = self._claims[self._decided :], self._asked[self._decided :]
            carried.mishap = endings.conclude(item, report, error, carried.claims, carried.reproduce)
            self._decided = len(self._claims)
        return carried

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


WORKER = pytest.StashKey[Worker]()
