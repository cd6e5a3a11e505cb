"""The half that sees every result: it keeps the run's record, and sets the status by its verdict."""

import pickle
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

import msgspec
import pytest

from tunegate.errors import TunegateError
from tunegate.model.findings import Verdict
from tunegate.model.outcomes import Outcome, Status, rule
from tunegate.model.specs import Profile
from tunegate.plugin.benchmarks import hand_over
from tunegate.plugin.endings import Carried, words_of
from tunegate.plugin.ledger import Ledger
from tunegate.plugin.markers import hardware_markers
from tunegate.plugin.options import is_narrowed
from tunegate.plugin.outlet import Outlet
from tunegate.plugin.selection import name_of
from tunegate.plugin.summary import write_summary
from tunegate.plugin.worker import Worker
from tunegate.report.claims import explain
from tunegate.report.terminal import printable
from tunegate.store import baselines
from tunegate.system.files import write_atomically
from tunegate.system.redaction import redact_text

_Exit = pytest.ExitCode


class Controller:
    def __init__(self, config: pytest.Config, worker: Worker) -> None:
        self._config, self._worker = config, worker
        self._options, self._spec, self._run = worker.options, worker.options.spec, worker.options.run
        self._ledger = Ledger()
        self._started = self._selected = self._reviewed = self._failed_to_collect = False
        self._is_refused = False  # no run could be made, or kept
        self._have_run: set[str] = set()  # tests that were not merely set up
        option = config.option
        self._looks_ahead = option.tunegate_plan or option.tunegate_doctor or option.tunegate_under_profiler
        self._only_lists = self._looks_ahead or option.collectonly or config.getoption("setuponly", False)
        if self._looks_ahead and config.pluginmanager.has_plugin("dsession"):
            config.pluginmanager.unregister(name="dsession")
        if config.getoption("dist", "no") == "load" and any(map(self._spec.names_marker, hardware_markers())):
            option.dist = "loadgroup"
        if config.pluginmanager.has_plugin("terminalreporter"):
            config.pluginmanager.register(Outlet(config.get_terminal_writer()), "tunegate-outlet")

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["tunegate"] = pickle.dumps((self._options, self._config.option.dist == "loadgroup"))

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        self._select(ids)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self._hear(getattr(node, "workeroutput", {}))

    def _hear(self, output: dict[str, Any]) -> None:
        self._ledger.left_out.update(output.get("tunegate_left_out", ()))
        if refusal := output.get("tunegate_refusal"):
            self._refuse(refusal)

    def _select(self, node_ids: Sequence[str]) -> None:
        # Each worker of xdist tells the same list, and one that replaces a crashed worker tells it late.
        if node_ids and not (self._selected or self._only_lists):
            self._selected = True
            self._ledger.pending |= dict.fromkeys(map(name_of, node_ids))
            if self._config.option.tunegate_resume or self._started:
                self._save()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool | None:
        if self._looks_ahead and not session.testsfailed:
            try:
                self._look_ahead()
            except TunegateError as error:
                raise pytest.UsageError(redact_text(str(error))) from error
            return True
        if self._only_lists:
            return None
        worker = self._worker
        self._hear(worker.output)
        self._select([item.nodeid for item in session.items])
        if self._config.option.tunegate_run or any(worker.is_asked_for(worker.cases[name]) for name in worker.needs):
            self._save()
        return None

    def _look_ahead(self) -> None:
        """In place of the tests: a profile, the doctor's diagnosis, or the plan."""
        if wanted := self._config.option.tunegate_under_profiler:
            self._worker.profile(msgspec.json.decode(wanted, type=Profile))
            return
        from tunegate.experiment.doctor import diagnose, unused_installs
        from tunegate.experiment.plan import as_lines, plan_for

        selected = [(self._worker.cases[name], needs) for name, needs in self._worker.needs.items()]
        unused = unused_installs(self._worker.cases.values())
        if file := self._config.option.tunegate_doctor:
            diagnosis = diagnose(selected, self._run.path.parent, self._options.baselines)
            diagnosis.problems = [redact_text(problem) for problem in (*unused, *diagnosis.problems)]
            write_atomically(file, msgspec.json.encode(diagnosis))
        else:
            lines = as_lines([plan_for(self._spec, case, needs) for case, needs in selected])
            self._config.get_terminal_writer().line(printable("\n".join([*lines, *unused])))

    def _refuse(self, message: str) -> NoReturn:
        self._is_refused = True
        pytest.exit(message, returncode=_Exit.USAGE_ERROR)

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except TunegateError as error:
            self._refuse(redact_text(str(error)))

    def _save(self, **more: object) -> None:
        """The first call makes the run's folder, or takes it up again."""
        ledger = self._ledger
        with self._refusing():
            if not self._started:
                if self._config.option.tunegate_resume:
                    ledger.resume(self._run.record(), strict=self._spec.strict, stands=self._stands)
                self._run.start(self._spec)
                self._started = True
            outcomes = ledger.outcomes()
            left_out = sorted(ledger.left_out.difference(outcomes))
            self._run.update(outcomes=list(outcomes.values()), pending=list(ledger.pending), left_out=left_out, **more)

    def _stands(self, entry: str) -> bool:
        """A test's entry stands until it runs again, and a wider one, such as a file's, until that is collected."""
        if "::" in entry or is_narrowed(self._config):
            return True
        path, here = self._config.rootpath / entry, self._config.invocation_params.dir
        return path.exists() and not any(path.is_relative_to((here / arg).resolve()) for arg in self._config.args)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        test = report.nodeid.partition("::")[0]
        if report.failed:
            self._failed_to_collect = True
            text, cause = words_of(report)
            message = f"{test} could not be collected:\n{text}"
            self._ledger.note(Outcome(test=test, status="failed", message=message, cause=cause, mishap=Verdict.INVALID))
        elif self._spec.strict and report.skipped:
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
        is_ours = carried is not None or test in self._ledger.earlier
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
        from tunegate.claims.review import is_overturned, reviewed

        before = self._ledger.outcomes()
        with self._refusing():
            outcomes = reviewed(list(before.values()), self._run, self._options.baselines)
        for outcome in outcomes:
            if not is_overturned(before[outcome.test], outcome):
                self._ledger.revise(before[outcome.test], outcome)
                continue
            self._ledger.current[outcome.test] = outcome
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
        if self._started and not (self._is_refused or self._run.record().smoke):
            hand_over(self._config, self._run)
        return (yield)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """Last, so that no other plugin's status can contradict the verdict."""
        if self._failed_to_collect and session.exitstatus == _Exit.TESTS_FAILED:
            session.exitstatus = _Exit.INTERRUPTED  # as without xdist
        # Unlike a listing, --setup-only goes through the tests, so strict mode must not call it green.
        if self._is_refused or (self._only_lists and not self._config.getoption("setuponly", False)):
            return
        # Without a run nothing was measured, which only strict mode minds.
        fails = self._close(session.exitstatus) if self._started else self._spec.strict
        if fails and session.exitstatus == _Exit.OK:
            session.exitstatus = _Exit.TESTS_FAILED

    def _close(self, status: int) -> bool:
        """Whether pytest must fail."""
        histories = {}
        for folder in self._run.cases():
            case = folder.record()
            with suppress(TunegateError):
                histories[case.name] = baselines.for_case(self._options.baselines, case).history
        finished = self._reviewed and not self._ledger.pending and status in (_Exit.OK, _Exit.TESTS_FAILED)
        self._save(finished=finished, history=histories)
        if status != _Exit.OK and not rule([self._run.record()]).fails_pytest:
            message = "pytest or another plugin failed the session, although no test failed."
            self._ledger.note(Outcome(test="pytest session", status="failed", message=message))
            self._save()
        return rule([self._run.record()]).fails_pytest

    @pytest.hookimpl(wrapper=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> Generator[None]:
        yield
        outcomes = self._ledger.current.values()
        is_wanted = self._spec.strict or self._started or any(outcome.reproduce for outcome in outcomes)
        if is_wanted and not (self._config.option.tunegate_plan or self._is_refused):
            write_summary(terminalreporter, outcomes, self._run if self._started else None)


def _status(report: pytest.TestReport) -> Status:
    """Another plugin's own outcome, such as `rerun`, stands for a failure."""
    if report.skipped:
        return "xfailed" if hasattr(report, "wasxfail") else "skipped"
    return "passed" if report.passed else "failed"


def _outcome(test: str, report: pytest.TestReport, carried: Carried) -> Outcome:
    is_explained = report.passed or (not all(carried.claims) and not carried.mishap)
    message, cause = ("", "") if is_explained else words_of(report)
    return Outcome(
        test=test,
        status=_status(report),
        message=message,
        cause=cause,
        mishap=carried.mishap,
        reproduce=carried.reproduce,
        claims=carried.claims,
        asked=carried.asked,
    )
