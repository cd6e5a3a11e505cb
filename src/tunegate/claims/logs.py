"""Claims about the server's log, in every launch of an arm."""

import re

from tunegate.claims.base import Claim, Open, holds
from tunegate.claims.evidence import Evidence
from tunegate.errors import InvalidError
from tunegate.model.findings import Finding, LogLines
from tunegate.readers.logs import log_lines
from tunegate.stats.verdicts import Risk
from tunegate.system.files import shown
from tunegate.system.redaction import HIDDEN, known

_MAX_EXCERPT = 400


class Logs(Claim, kw_only=True, frozen=True):
    kind = "log"

    pattern: str

    def statement(self, evidence: Evidence) -> str:
        if self.against:
            return f"logs /{self.pattern}/, and {self.against} does not"
        return f"logs /{self.pattern}/"

    def judge(self, evidence: Evidence, risk: Risk) -> Finding | Open:
        if unstarted := [arm for arm in self.needs() if not evidence.launches(arm)]:
            return Open(unstarted)
        launches = evidence.launches(self.arm)
        _require_whole(evidence, self.needs())
        first_matches = [_first_match(evidence, launch.logs, self.pattern) for launch in launches]
        matches = [match for match in first_matches if match]
        notes = []
        if not matches:
            notes.append(f"No line in the log of {self.arm} matches.")
        elif len(matches) < len(first_matches):
            notes.append(
                f"No line in the log of launch {launches[first_matches.index(None)].index} of {self.arm} matches."
            )
        if self.against and (theirs := _anywhere(evidence, self.against, self.pattern)):
            notes.append(f"The log of {self.against} has the line too: {_excerpt(theirs)}")
        elif self.against:
            _require_not_hidden(evidence, self.against, self.pattern)
        return LogLines(
            verdict=holds(not notes),
            notes=notes,
            lines=[_excerpt(match) for match in matches[:1]],
            values=matches[0].groupdict("") if matches else {},
            launches=len(launches),
        )


class NeverLogs(Claim, kw_only=True, frozen=True):
    kind = "log"

    pattern: str

    def statement(self, evidence: Evidence) -> str:
        return f"never logs /{self.pattern}/"

    def judge(self, evidence: Evidence, risk: Risk) -> Finding | Open:
        if not (launches := evidence.launches(self.arm)):
            return Open(self.needs())
        match = _anywhere(evidence, self.arm, self.pattern)
        if not match:
            _require_whole(evidence, self.needs())
            _require_not_hidden(evidence, self.arm, self.pattern)
        return LogLines(verdict=holds(not match), lines=[_excerpt(match)] if match else [], launches=len(launches))


def _require_whole(evidence: Evidence, arms: list[str]) -> None:
    for launch in (launch for arm in arms for launch in evidence.launches(arm)):
        if launch.log_gap:
            raise InvalidError(f"The log of launch {launch.index} of {launch.arm} is not whole: {launch.log_gap}.")


def _require_not_hidden(evidence: Evidence, arm: str, pattern: str) -> None:
    """A secret that is an everyday word is redacted wherever it stands, and perhaps in the very line."""
    search, secrets = re.compile(pattern).search, known()
    logs = [log for launch in evidence.launches(arm) for log in launch.logs] if secrets else []
    for line in (line for log in logs for line in log_lines(evidence.folder / log) if HIDDEN in line):
        if any(search(line.replace(HIDDEN, secret)) for secret in secrets):
            raise InvalidError(
                f"Redaction may hide a match in the log of {arm}, as a secret is part of the pattern. "
                f"Use a secret that is no everyday word. The line: {line.strip()[:_MAX_EXCERPT]}"
            )


def _anywhere(evidence: Evidence, arm: str, pattern: str) -> re.Match[str] | None:
    """In launches that crashed too: a line that must never appear is likeliest there."""
    launches = [launch for launch in (*evidence.history, *evidence.set_aside) if launch.arm == arm]
    return _first_match(evidence, [log for launch in launches for log in launch.logs], pattern)


def _first_match(evidence: Evidence, logs: list[str], pattern: str) -> re.Match[str] | None:
    search = re.compile(pattern).search
    for log in logs:
        if not (path := evidence.folder / log).exists():
            raise InvalidError(f"The log {shown(path)} is gone, or could not be written.")
        for line in log_lines(path):
            if match := search(line):
                return match
    return None


def _excerpt(match: re.Match[str]) -> str:
    start = max(0, match.start() - 100)
    return match.string[start : start + _MAX_EXCERPT].strip()
