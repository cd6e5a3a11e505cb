"""How a test ends. Its claims decide, whether or not it asserted them, and in whichever phase it made them."""

from typing import Any

import msgspec
import pytest

from tunegate.errors import InvalidError, TunegateError, UnavailableError
from tunegate.model.findings import JudgedClaim, Verdict
from tunegate.report.claims import explain, properties
from tunegate.system.redaction import redact, redact_text

# After a claim that did not pass, these add nothing to it.
_SAY_NO_MORE = (AssertionError, UnavailableError, pytest.skip.Exception, pytest.xfail.Exception)


class Carried(msgspec.Struct, kw_only=True):
    """What a test's report takes to the controller."""

    claims: list[JudgedClaim] = []
    asked: list[dict[str, Any]] = []
    reproduce: str = ""
    mishap: Verdict | None = None
    uses_the_run: bool = False
    fatal: str = ""  # why no run can go on

    def attach(self, report: pytest.TestReport) -> None:
        # As text, which xdist can carry. Only a worker knows the secrets of its test modules.
        vars(report)["tunegate"] = msgspec.json.encode(redact(msgspec.to_builtins(self))).decode()

    @classmethod
    def of(cls, report: pytest.TestReport) -> "Carried | None":
        text = getattr(report, "tunegate", None)
        return msgspec.json.decode(text, type=cls) if text else None


def conclude(item: pytest.Item, report: pytest.TestReport, error: BaseException | None, carried: Carried) -> None:
    """Rewrites the report, and notes what a failure counts as where it is not a claim's."""
    figures = [(redact_text(name), value) for claim in carried.claims for name, value in properties(claim)]
    item.user_properties += figures
    report.user_properties += figures
    unproved = [claim for claim in carried.claims if not claim]
    is_refuted = any(claim.verdict is not Verdict.INCONCLUSIVE for claim in unproved)
    if is_refuted or (unproved and (error is None or isinstance(error, _SAY_NO_MORE))):
        _fail(report, "\n".join([*map(explain, unproved), f"  To reproduce: {carried.reproduce}"]))
    elif isinstance(error, UnavailableError):
        report.outcome, report.longrepr = "skipped", (str(item.path), (item.location[1] or 0) + 1, str(error))
        vars(report).pop("wasxfail", None)
    elif isinstance(error, TunegateError):
        _fail(report, str(error))
        carried.mishap = Verdict.INVALID if isinstance(error, InvalidError) else Verdict.FAIL
    elif report.failed:
        carried.mishap = Verdict.FAIL


def settle_skip(report: pytest.TestReport, error: BaseException | None, *, strict: bool) -> None:
    if isinstance(report.longrepr, tuple):
        file, line, reason = report.longrepr
        if isinstance(error, pytest.skip.Exception):
            reason = error.msg or reason  # as it was given, without the exception's name
        report.longrepr = (file, line, reason)
    else:
        reason = getattr(report, "wasxfail", "") or report.longreprtext
    if strict:
        _fail(report, f"Strict mode allows no skip: {reason}")


def hide_secrets(report: pytest.TestReport | pytest.CollectReport) -> None:
    """Other plugins write a report out too, such as to JUnit's file."""
    if isinstance(report.longrepr, tuple):
        report.longrepr = (report.longrepr[0], report.longrepr[1], redact_text(report.longrepr[2]))
    elif report.longrepr and (hidden := redact_text(report.longreprtext)) != report.longreprtext:
        report.longrepr = hidden
    if "wasxfail" in vars(report):
        vars(report)["wasxfail"] = redact_text(report.wasxfail)
    report.sections = [(title, redact_text(text)) for title, text in report.sections]


def _fail(report: pytest.TestReport, message: str) -> None:
    vars(report).update(outcome="failed", longrepr=message, tunegate_worded=True)
    vars(report).pop("wasxfail", None)


def words_of(report: pytest.TestReport | pytest.CollectReport) -> tuple[str, str]:
    """An outcome's message and cause."""
    if isinstance(report.longrepr, tuple):
        return report.longrepr[2][-2000:], ""
    message = report.longreprtext[-2000:]
    if hasattr(report, "tunegate_worded"):
        return message, ""
    return message, message.rpartition("\n")[2]
