"""The half that sees every result: it keeps the run's record, and sets the status by its verdict."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

import msgspec
import pytest

from tunegate.errors import TunegateError
from tunegate.model.baselines import Revision
from tunegate.model.findings import Verdict
from tunegate.model.outcomes import Outcome, Status, rule
from tunegate.plugin.benchmarks import hand_over
from tunegate.plugin.endings import Carried
from tunegate.plugin.ledger import Ledger
from tunegate.plugin.markers import hardware_markers, named_markers
from tunegate.plugin.options import Options, is_narrowed
from tunegate.plugin.outlet import Outlet
from tunegate.plugin.selection import name_of
from tunegate.plugin.summary import write_summary
from tunegate.plugin.worker import WORKER
from tunegate.report.claims import explain
from tunegate.report.terminal import printable
from tunegate.store import baselines
from tunegate.system.files import write_atomically
from tunegate.system.redaction import redact_text

_Exit = pytest.ExitCode


class Controller:
    def __init__(self, config: pytest.Config, options: Options) -> None:
        self._config, self._options, self._run = config, options, options.run
        self._ledger = Ledger(strict=options.spec.strict)
        self._started = self._selected = self._reviewed = self._failed_to_collect = False
        self._have_run: set[str] = set()  # tests that were not merely set up
        self._refusal = ""  # why no run could be made, or kept
        if options.plan or config.option.tunegate_doctor:
            if xdist := config.pluginmanager.get_plugin("dsession"):
                config.pluginmanager.unregister(xdist)
        elif config.getoption("dist", "no") == "load" and hardware_markers() & named_markers(config):
            config.option.dist = "loadgroup"
        if config.pluginmanager.has_plugin("terminalreporter"):
            config.pluginmanager.register(Outlet(config.get_terminal_writer()), "tunegate-outlet")

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["tunegate"] = {
            "run": str(self._run.path),
            "deadline": self._options.deadline,
            "tests": sorted(self._options.only_tests),
            "grouped": self._config.option.dist == "loadgroup",
        }

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        self._select(ids)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        told = getattr(node, "workeroutput", {})
        self._ledger.left_out.update(told.get("tunegate_left_out", ()))
        if refusal := told.get("tunegate_refusal"):
            self._refuse(refusal)

    def _select(self, node_ids: Sequence[str]) -> None:
        # Each worker of xdist tells the same list, and one that replaces a crashed worker tells it late.
        if node_ids and not (self._selected or self._only_lists):
            self._selected = True
            self._ledger.select(map(name_of, node_ids))
            if self._options.resume or self._started:
                self._save()

    @property
    def _only_lists(self) -> bool:
        options = ("tunegate_plan", "tunegate_doctor", "collectonly", "setuponly", "setupplan")
        return any(self._config.getoption(name, None) for name in options)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool | None:
        if (self._options.plan or self._config.option.tunegate_doctor) and not session.testsfailed:
            try:
                self._look_ahead()
            except TunegateError as error:
                raise pytest.UsageError(redact_text(str(error))) from error
            return True
        if self._only_lists:
            return None
        worker = self._config.stash[WORKER]
        self._ledger.left_out.update(worker.left_out)
        self._select([item.nodeid for item in session.items])
        if self._config.option.tunegate_run or any(worker.is_asked_for(worker.cases[name]) for name in worker.needs):
            self._save()
        return None

    def _look_ahead(self) -> None:
        """In place of the tests: the doctor's diagnosis, or the plan."""
        from tunegate.experiment.doctor import diagnose, unused_installs
        from tunegate.experiment.plan import as_lines, plan_for

        worker = self._config.stash[WORKER]
        selected = [(worker.cases[name], needs) for name, needs in worker.needs.items()]
        unused = unused_installs(worker.cases.values())
        if file := self._config.option.tunegate_doctor:
            diagnosis = diagnose(selected, self._run.path.parent, self._options.baselines)
            diagnosis.problems = [redact_text(problem) for problem in (*unused, *diagnosis.problems)]
            write_atomically(file, msgspec.json.encode(diagnosis))
        else:
            lines = as_lines([plan_for(self._options.spec, case, needs) for case, needs in selected])
            self._config.get_terminal_writer().line(printable("\n".join([*lines, *unused])))

    def _refuse(self, message: str) -> NoReturn:
        self._refusal = message
        pytest.exit(message, returncode=_Exit.USAGE_ERROR)

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except TunegateError as error:
            self._refuse(redact_text(str(error)))

    def _save(self, **more: object) -> None:
        """The first call makes the run's folder, or takes it up again."""
        with self._refusing():
            if not self._started:
                options = self._options
                if options.resume:
                    self._ledger.resume(
                        self._run.record(), is_narrowed=is_narrowed(self._config), is_collected=self._covers
                    )
                self._run.start(options.spec)
                self._started = True
            self._run.update(**self._ledger.fields(), **more)

    def _covers(self, file: str) -> bool:
        path, here = self._config.rootpath / file, self._config.invocation_params.dir
        return not path.exists() or any(path.is_relative_to((here / arg).resolve()) for arg in self._config.args)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        test = report.nodeid.partition("::")[0]
        if report.failed:
            self._failed_to_collect = True
            message = f"{test} could not be collected:\n{report.longreprtext[-2000:]}"
            self._ledger.note(Outcome(test=test, status="failed", message=message, mishap=Verdict.INVALID))
        elif self._options.spec.strict and report.skipped:
            message = f"Strict mode allows no skip, and {test} was skipped whole: it may hold claims."
            self._ledger.note(Outcome(test=test, status="failed", message=message))
        elif report.skipped:
            self._ledger.note(Outcome(test=test, status="skipped", message=f"{test} was skipped whole."))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if hasattr(report, "tunegate_review") or self._only_lists:
            return
        test, carried = name_of(report.nodeid), Carried.of(report)
        if carried and carried.fatal:
            self._refuse(carried.fatal)
        is_ours = carried is not None or self._ledger.knows(test)
        has_news = _status(report) == "failed" or (is_ours and (report.skipped or bool(carried and carried.claims)))
        if has_news:
            self._ledger.note(_outcome(test, report, carried or Carried()))
        if report.when == "call" or not report.passed:
            self._have_run.add(test)
        # A worker that has crashed reports in a phase that has no name.
        has_ended = report.when not in ("setup", "call") and test in self._have_run
        if has_ended:
            self._ledger.end(test)
        is_first_use = not self._started and carried is not None and carried.uses_the_run
        if is_first_use or (self._started and (has_news or (has_ended and is_ours))):
            self._save()

    @pytest.hookimpl(wrapper=True, specname="pytest_runtestloop")
    def pytest_runtestloop_review(self) -> Generator[None, object, object]:
        try:
            result = yield
        except pytest.Session.Failed:
            self._review()
            raise
        self._review()
        return result

    def _review(self) -> None:
        """A test that has ended fails after all, if launches that were made later refute one of its claims."""
        if not self._started:
            return
        from tunegate.claims.review import overturned

        with self._refusing():
            failures = overturned(self._ledger.outcomes, self._run, self._options.baselines)
        for outcome in failures:
            self._ledger.overturn(outcome)
            reasons = [explain(claim) for claim in outcome.claims if not claim]
            file, _, name = outcome.test.partition("::")
            report = pytest.TestReport(
                nodeid=outcome.test,
                location=(file, None, name),
                keywords={},
                outcome="failed",
                longrepr="\n".join(["Judged again, on launches that were made after this test:", *reasons]),
                when="teardown",
                tunegate_review=True,
            )
            self._config.hook.pytest_runtest_logreport(report=report)
        self._reviewed = True

    @pytest.hookimpl(wrapper=True, tryfirst=True, specname="pytest_sessionfinish")
    def pytest_sessionfinish_benchmarks(self) -> Generator[None]:
        if self._started and not (self._refusal or self._run.record().smoke):
            hand_over(self._config, self._run)
        return (yield)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """Last, so that no other plugin's status can contradict the verdict."""
        if self._failed_to_collect and session.exitstatus == _Exit.TESTS_FAILED:
            session.exitstatus = _Exit.INTERRUPTED  # as without xdist
        # Unlike a listing, --setup-only goes through the tests, so strict mode must not call it green.
        if self._refusal or (self._only_lists and not self._config.getoption("setuponly", False)):
            return
        # Without a run nothing was measured, which only strict mode minds.
        fails = self._close(session.exitstatus) if self._started else self._options.spec.strict
        if fails and session.exitstatus == _Exit.OK:
            session.exitstatus = _Exit.TESTS_FAILED

    def _close(self, status: int) -> bool:
        """Whether pytest must fail."""
        finished = self._reviewed and self._ledger.is_complete and status in (_Exit.OK, _Exit.TESTS_FAILED)
        self._save(finished=finished, history=self._histories())
        if status != _Exit.OK and not rule([self._run.record()]).fails_pytest:
            message = "pytest or another plugin failed the session, although no test failed."
            self._ledger.note(Outcome(test="pytest session", status="failed", message=message))
            self._save()
        return rule([self._run.record()]).fails_pytest

    def _histories(self) -> dict[str, list[Revision]]:
        histories = {}
        for case in (folder.record() for folder in self._run.cases()):
            with suppress(TunegateError):
                path = baselines.path_of(self._options.baselines, case.hardware.name, case.name)
                if (baseline := baselines.load(path)) and not baselines.mismatches(baseline, case.identity):
                    histories[case.name] = baseline.history
        return histories

    @pytest.hookimpl(wrapper=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> Generator[None]:
        yield
        outcomes = self._ledger.current.values()
        is_wanted = self._options.spec.strict or self._started or any(outcome.reproduce for outcome in outcomes)
        if is_wanted and not (self._options.plan or self._refusal):
            write_summary(terminalreporter, outcomes, self._run if self._started else None)


def _status(report: pytest.TestReport) -> Status:
    """Another plugin's own outcome, such as `rerun`, stands for a failure."""
    if report.skipped:
        return "xfailed" if hasattr(report, "wasxfail") else "skipped"
    return "passed" if report.passed else "failed"


def _outcome(test: str, report: pytest.TestReport, carried: Carried) -> Outcome:
    message = str(report.longrepr[2]) if isinstance(report.longrepr, tuple) else report.longreprtext
    is_explained = report.passed or (not all(carried.claims) and not carried.mishap)
    return Outcome(
        test=test,
        status=_status(report),
        message="" if is_explained else message.removeprefix("Skipped: ")[-2000:],
        mishap=carried.mishap,
        reproduce=carried.reproduce,
        claims=carried.claims,
        asked=carried.asked,
    )
