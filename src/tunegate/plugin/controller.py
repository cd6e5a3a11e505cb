"""The half that sees every result: it keeps the run's record, prints the closing table and sets the status."""

import re
import shlex
from collections import Counter
from collections.abc import Generator
from contextlib import suppress
from typing import Any, Literal

import msgspec
import pytest

from tunegate.errors import TunegateError
from tunegate.files import shown, write_atomically
from tunegate.model.cases import Case
from tunegate.model.records import JudgedClaim, Outcome
from tunegate.plugin import hardware_markers, named_markers
from tunegate.plugin.benchmarks import hand_over
from tunegate.plugin.session import Options
from tunegate.plugin.worker import WORKER
from tunegate.report import launches
from tunegate.report.claims import closing_table, explain
from tunegate.report.terminal import printable
from tunegate.store import baselines


class Controller:
    def __init__(self, config: pytest.Config, options: Options) -> None:
        self._config, self._options, self._run = config, options, options.run
        self._outcomes: dict[str, Outcome] = {}
        self._earlier: dict[str, Outcome] = {}
        self._started = False
        self._ended_tests = 0
        if options.plan or config.option.tunegate_doctor:
            if xdist := config.pluginmanager.get_plugin("dsession"):
                config.pluginmanager.unregister(xdist)
        elif config.getoption("dist", "no") == "load" and hardware_markers() & named_markers(config):
            config.option.dist = "loadgroup"

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["tunegate"] = {
            "run": str(self._run.path),
            "deadline": self._options.deadline,
            "grouped": self._config.option.dist == "loadgroup",
        }

    @pytest.hookimpl(wrapper=True, specname="pytest_runtestloop")
    def pytest_runtestloop_review(self) -> Generator[None, object, object]:
        result = yield
        if self._started:
            self._review()
        return result

    def _review(self) -> None:
        """A test that has ended fails after all, if launches that were made later refute one of its claims."""
        from tunegate.claims.review import overturned

        outcomes = self._earlier | self._outcomes
        for outcome in overturned(list(outcomes.values()), self._run, self._options.baselines):
            self._outcomes[outcome.test] = outcome
            self._run.update(outcomes=list((self._earlier | self._outcomes).values()))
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

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool | None:
        config, worker = self._config, self._config.stash[WORKER]
        if (self._options.plan or config.option.tunegate_doctor) and not session.testsfailed:
            try:
                self._look_ahead([(worker.cases[name], needs) for name, needs in worker.needs.items()])
            except TunegateError as error:
                raise pytest.UsageError(str(error)) from error
            return True
        wanted = {worker.cases[name].hardware.name for name in worker.needs} & named_markers(config)
        if (wanted or config.option.tunegate_run or config.option.tunegate_resume) and not config.option.collectonly:
            self._start()
        return None

    def _look_ahead(self, selected: list[tuple[Case, set[str]]]) -> None:
        """In place of the tests: the doctor's diagnosis, or the plan."""
        from tunegate.experiment.doctor import diagnose
        from tunegate.experiment.plan import plan

        if file := self._config.option.tunegate_doctor:
            write_atomically(file, msgspec.json.encode(diagnose(selected, self._run.path.parent)))
        else:
            lines = plan(selected, self._options.launches, smoke=self._options.smoke)
            self._config.get_terminal_writer().line(printable("\n".join(lines)))

    def _start(self) -> None:
        if not self._started:
            try:
                argv, options = ["pytest", *self._config.invocation_params.args], self._options
                self._run.start(argv, strict=options.strict, smoke=options.smoke, rejudged=options.rejudge)
            except TunegateError as error:
                pytest.exit(str(error), returncode=pytest.ExitCode.USAGE_ERROR)
            self._started = True
            # What a resumed run judged before stands, until its test runs again.
            self._earlier = {outcome.test: outcome for outcome in self._run.record().outcomes}
            for folder in self._run.cases() if self._config.option.tunegate_resume else ():
                folder.set_aside_invalid()

    def pytest_runtest_logstart(self) -> None:
        # Under xdist, a worker's folder is the first sign that a case runs.
        if self._run.path.is_dir():
            self._start()

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if self._options.strict and report.skipped:
            reason = f"Strict mode allows no skip, and {report.nodeid} was skipped whole: it may hold claims."
            self._outcomes[report.nodeid] = Outcome(test=report.nodeid, status="failed", message=reason)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if hasattr(report, "tunegate_review"):
            return
        self._ended_tests += report.when not in ("setup", "call")
        carried = getattr(report, "tunegate", None)
        if not (report.failed or (carried and (report.when == "call" or report.skipped))):
            return
        claims = msgspec.json.decode(carried["claims"], type=list[JudgedClaim]) if carried else []
        asked = msgspec.json.decode(carried["asked"]) if carried else []
        status: Literal["passed", "failed", "skipped", "xfailed"] = report.outcome
        message = str(report.longrepr[2]) if isinstance(report.longrepr, tuple) else report.longreprtext
        test = re.sub(r"(?<=\])@[^\]]*$", "", report.nodeid)  # xdist adds the group
        earlier = self._outcomes.get(test)
        if earlier and earlier.status == "failed":
            return  # xdist runs a test again after its worker has crashed
        self._outcomes[test] = Outcome(
            test=test,
            status="xfailed" if hasattr(report, "wasxfail") else status,
            message=message.removeprefix("Skipped: ")[-2000:] if all(claims) and not report.passed else "",
            reproduce=carried["reproduce"] if carried else "",
            claims=[*(earlier.claims if earlier else ()), *claims],
            asked=[*(earlier.asked if earlier else ()), *asked],
        )
        self.pytest_runtest_logstart()
        if self._started:
            self._run.update(outcomes=list((self._earlier | self._outcomes).values()))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> Generator[None]:
        claims = [claim for outcome in self._outcomes.values() for claim in outcome.claims]
        self.pytest_runtest_logstart()
        if self._started:
            history = {}
            for case in (folder.record() for folder in self._run.cases()):
                with suppress(TunegateError):
                    path = baselines.path_of(self._options.baselines, case.hardware.name, case.name)
                    if (found := baselines.load(path)) and not baselines.mismatches(found, case.identity):
                        history[case.name] = found.history
            finished = exitstatus in (0, 1) and self._ended_tests >= session.testscollected
            self._run.update(finished=finished, history=history)
            if not self._options.smoke:
                hand_over(self._config, self._run)
        proved = claims and all(outcome.status == "passed" for outcome in self._outcomes.values())
        listing = self._options.plan or self._config.option.collectonly
        if self._options.strict and exitstatus == 0 and not (proved or listing):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> Generator[None]:
        yield
        outcomes = self._outcomes.values()
        if self._options.plan or not (self._options.strict or self._started or any(o.reproduce for o in outcomes)):
            return
        terminalreporter.section("tunegate")
        write = terminalreporter.line
        claims = [claim for outcome in outcomes for claim in outcome.claims]
        if claims:
            write(closing_table(claims) + "\n")
        reasons = Counter((o.status, o.message) for o in outcomes if o.message and (o.reproduce or "::" not in o.test))
        for (status, message), count in reasons.items():
            write(printable(f"{count} {status}: {message.strip().splitlines()[-1]}"), yellow=True)
        if not claims:
            write("Nothing was measured.", red=True)
        if self._started and self._run.cases():
            record, folder = self._run.record(), shown(self._run.path)
            tally = ", ".join(
                f"{count} {verdict}" for verdict, count in Counter(c.verdict for c in record.claims).items()
            )
            for line in launches.account(self._run):
                write(printable(line))
            verdict = f"{record.verdict}{launches.crashes([self._run])}"
            write(f"Verdict: {verdict} ({tally or 'no claims'}). Run folder: {folder}", bold=True)
            if not record.finished:
                write(f"The run did not finish. To go on from it, add: --tunegate-resume={shlex.quote(folder)}")
