"""Claims about the server's log, in every launch of an arm."""

import re
from contextlib import suppress
from functools import lru_cache
from itertools import chain, combinations

from msgspec.structs import replace

from tunegate.claims.base import Claim, Open, holds
from tunegate.claims.evidence import Evidence
from tunegate.errors import InvalidError
from tunegate.model.findings import Finding, LogLines, Verdict
from tunegate.readers.logs import log_lines
from tunegate.stats.verdicts import Risk
from tunegate.system.files import shown
from tunegate.system.redaction import HIDDEN, known, without_named_secrets

_MAX_EXCERPT = 400
_ATOM = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]])*\]|.", re.DOTALL)  # of a pattern
_MARKS = f"(?:{HIDDEN}(?:.*{HIDDEN})?)"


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
        matches = [_first_match(evidence, launch.logs, self.pattern) for launch in launches]
        finding = LogLines(verdict=Verdict.PASS, launches=len(launches))
        notes = []
        if first := next(filter(None, matches), None):
            finding = replace(finding, lines=[_excerpt(first)], values=first.groupdict(""))
        if not first:
            notes.append(f"No line in the log of {self.arm} matches.")
        elif None in matches:
            notes.append(f"No line in the log of launch {launches[matches.index(None)].index} of {self.arm} matches.")
        if self.against and (theirs := _anywhere(evidence, self.against, self.pattern)):
            notes.append(f"The log of {self.against} has the line too: {_excerpt(theirs)}")
        elif self.against:
            _require_not_hidden(evidence, self.against, self.pattern)
        return replace(finding, verdict=holds(not notes), notes=notes)


class NeverLogs(Claim, kw_only=True, frozen=True):
    kind = "log"

    pattern: str

    def statement(self, evidence: Evidence) -> str:
        return f"never logs /{self.pattern}/"

    def judge(self, evidence: Evidence, risk: Risk) -> Finding | Open:
        if not (launches := evidence.launches(self.arm)):
            return Open(self.needs())
        if match := _anywhere(evidence, self.arm, self.pattern):
            return LogLines(verdict=Verdict.FAIL, lines=[_excerpt(match)], launches=len(launches))
        _require_whole(evidence, self.needs())
        _require_not_hidden(evidence, self.arm, self.pattern)
        return LogLines(verdict=Verdict.PASS, launches=len(launches))


def _require_whole(evidence: Evidence, arms: list[str]) -> None:
    for launch in chain(*map(evidence.launches, arms)):
        if launch.log_gap:
            raise InvalidError(f"The log of launch {launch.index} of {launch.arm} is not whole: {launch.log_gap}.")


def _require_not_hidden(evidence: Evidence, arm: str, pattern: str) -> None:
    """A secret that is an everyday word is redacted wherever it stands, and perhaps in the very line."""
    for launch in evidence.launches(arm):
        for line in chain.from_iterable(log_lines(evidence.folder / log) for log in launch.logs):
            if HIDDEN in line and _may_match(pattern, line, launch.hidden_words):
                raise InvalidError(
                    f"Redaction may hide a match in the log of {arm}, as a secret may be part of the pattern. "
                    f"Use a secret that is no everyday word. The line: {line.strip()[:_MAX_EXCERPT]}"
                )


def _may_match(pattern: str, line: str, hidden_words: int) -> bool:
    if any(re.search(pattern, line.replace(HIDDEN, secret)) for secret in known()):
        return True
    # The shell that judges a run again need not have the secrets of the one that made it.
    line = without_named_secrets(line)
    return any(variant.search(line) for variant in _with_a_part_hidden(pattern, hidden_words * line.count(HIDDEN)))


@lru_cache(64)
def _with_a_part_hidden(pattern: str, most_words: int) -> list[re.Pattern[str]]:
    """The pattern as it would be with any stretch of up to so many words redacted."""
    atoms, variants = _ATOM.findall(pattern), []
    for start, end in combinations(range(len(atoms) + 1), 2):
        if atoms[start:end].count(" ") < most_words:
            with suppress(re.error):
                variants.append(re.compile("".join([*atoms[:start], _MARKS, *atoms[end:]])))
    return variants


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
