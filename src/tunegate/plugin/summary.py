"""The section that closes a session's output."""

import shlex
from collections import Counter
from collections.abc import Collection

import pytest

from tunegate.model.outcomes import Outcome
from tunegate.report import launches
from tunegate.report.claims import closing_table
from tunegate.report.lead import lead
from tunegate.report.terminal import printable
from tunegate.store.runs import Run, ruling_on
from tunegate.system.files import shown


def write_summary(terminal: pytest.TerminalReporter, outcomes: Collection[Outcome], run: Run | None) -> None:
    """`outcomes` are this session's. The verdict is the whole run's."""
    terminal.section("tunegate")
    if run is not None:
        terminal.line("\n".join(lead([run]).lines()) + "\n", bold=True)
    claims = [claim for outcome in outcomes for claim in outcome.claims]
    if claims:
        terminal.line(closing_table(claims) + "\n")
    causes: Counter[str] = Counter()
    for outcome in outcomes:
        # pytest has said enough about the failure of a test that uses no case.
        if outcome.summary and (outcome.reproduce or "::" not in outcome.test):
            causes[f"{outcome.status}: {outcome.summary}"] += 1
    for cause, count in causes.items():
        terminal.line(printable(f"{count} {cause}"), yellow=True)
    if not claims:
        has_launches = run and any(folder.launches() for folder in run.cases())
        terminal.line("No claim was judged." if has_launches else "Nothing was measured.", red=True)
    if run is None:
        return
    record, folder = run.record(), shown(run.path)
    for line in launches.account(run):
        terminal.line(printable(line))
    now = {outcome.test for outcome in outcomes if outcome.status == "failed"}
    for outcome in record.outcomes:
        if outcome.status == "failed" and outcome.test not in now:
            terminal.line(printable(f"Failed earlier in this run, and still stands: {outcome.test}"), red=True)
    terminal.line(printable(f"{ruling_on([run]).line} Run folder: {folder}"), bold=True)
    if not record.finished and record.spec.can_be_resumed:
        terminal.line(f"The run did not finish. To go on from it, add: --tunegate-resume={shlex.quote(folder)}")
