"""What a test holds: an experiment, its arms, and claims about an arm's log and settings."""

import re
from typing import Any

from tunegate.engines.base import same_value
from tunegate.errors import InputError, InvalidError, UnavailableError, unknown
from tunegate.experiment.judging import Subject
from tunegate.experiment.parity import Answers
from tunegate.experiment.performance import Performance
from tunegate.experiment.schedule import Schedule
from tunegate.readers.logs import log_lines
from tunegate.records import Claim, Launch, Verdict

_MAX_EVIDENCE = 400


class Experiment:
    """A case under test. Its arms are its attributes and its items: `case.tuned`, `case["tuned"]`."""

    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule

    def __getitem__(self, arm: str) -> "ArmUnderTest":
        return ArmUnderTest(self._schedule, arm)

    def __getattr__(self, arm: str) -> "ArmUnderTest":
        if arm.startswith("_"):
            raise AttributeError(arm)
        return self[arm]

    def __repr__(self) -> str:
        return f"<case {self._schedule.case.name}>"


class ArmUnderTest(Subject):
    def __getitem__(self, workload: str) -> Performance:
        if workload not in self._case.workloads:
            raise unknown("workload", workload, self._case.workloads)
        return Performance(self._schedule, self._serving(), workload)

    def answers(self, task: str) -> Answers:
        if task not in (names := [each.name for each in self._case.tasks]):
            raise unknown("task", task, names)
        return Answers(self._schedule, self._serving(), task)

    def logs(self, pattern: str, *, unlike: str | None = "control") -> Claim:
        """A regular expression matches in every launch of this arm, and in none of the arm `unlike`."""
        other = "" if unlike in (None, self._arm) else self._known(unlike or "")

        def decide() -> dict[str, Any]:
            mine = self._search(self._arm, pattern)
            theirs = list(filter(None, self._search(other, pattern))) if other else []
            found = list(filter(None, mine))
            notes = [f"No line in the log of {self._arm} matches."] if len(found) < len(mine) else []
            notes += [f"The log of {other} has the line too: {_evidence(match)}" for match in theirs[:1]]
            return {
                "verdict": Verdict.FAIL if notes else Verdict.PASS,
                "notes": notes,
                "lines": [_evidence(match) for match in found[:1]],
                "values": found[0].groupdict("") if found else {},
                "launches": len(mine),
            }

        statement = f"logs /{pattern}/" + (f", and {other} does not" if other else "")
        return self._claim(decide, kind="log", statement=statement, against=other)

    def never_logs(self, pattern: str) -> Claim:
        def decide() -> dict[str, Any]:
            matches = self._search(self._arm, pattern)
            lines = [_evidence(match) for match in matches if match][:1]
            return {
                "verdict": Verdict.FAIL if lines else Verdict.PASS,
                "lines": lines,
                "launches": len(matches),
            }

        return self._claim(decide, kind="log", statement=f"never logs /{pattern}/")

    def resolves(self, setting: str, value: object) -> Claim:
        def decide() -> dict[str, Any]:
            found = [_setting(launch, setting) for launch in self._launches(self._arm)]
            wrong = [each for each in found if each != value and not same_value(value, each)]
            return {
                "verdict": Verdict.FAIL if wrong else Verdict.PASS,
                "notes": [f"The engine resolved it to {each!r}." for each in wrong[:1]],
                "launches": len(found),
            }

        return self._claim(decide, kind="setting", statement=f"resolves {setting} to {value}")

    def raises(self, setting: str, *, over: str = "control") -> Claim:
        """A resolved number, such as `kv_cache_tokens`, is larger than in another arm."""

        def decide() -> dict[str, Any]:
            mine, theirs = (_setting(self._launches(arm)[0], setting) for arm in (self._arm, self._known(over)))
            if not (isinstance(mine, int | float) and isinstance(theirs, int | float)):
                raise InvalidError(f"{setting} is not a number in both arms: {theirs!r} and {mine!r}.")
            verdict = Verdict.PASS if mine > theirs else Verdict.FAIL
            ratio = mine / theirs if theirs else None
            return {"verdict": verdict, "tuned": mine, "control": theirs, "ratio": ratio, "launches": 1}

        return self._claim(decide, kind="setting", statement=f"is above {over}", metric=setting, against=over)

    def _serving(self) -> str:
        if self._case.arms[self._arm].resolve_only:
            raise InputError(f"{self._arm} only resolves its arguments, so it has no measurements.")
        return self._arm

    def _launches(self, arm: str) -> list[Launch]:
        """All so far, and at least one."""
        return self._schedule.valid([arm], max(1, len(self._schedule.made(arm))))[0]

    def _search(self, arm: str, pattern: str) -> list[re.Match[str] | None]:
        """The first match in each launch."""
        try:
            search = re.compile(pattern).search
        except re.error as error:
            raise InputError(f"/{pattern}/ is not a regular expression: {error}.") from error
        if self._case.arms[arm].url:
            raise UnavailableError(f"{arm} is an attached server, so there is no log to check.")
        folder = self._schedule.folder.path
        return [
            next(filter(None, (search(line) for log in launch.logs for line in log_lines(folder / log))), None)
            for launch in self._launches(arm)
        ]


def _evidence(match: re.Match[str]) -> str:
    start = max(0, match.start() - 100)
    return match.string[start : start + _MAX_EVIDENCE].strip()


def _setting(launch: Launch, name: str) -> Any:
    """By its whole name, or by the end of a dotted one."""
    if name in launch.settings:
        return launch.settings[name]
    if not launch.settings:
        raise UnavailableError(f"The attached server of {launch.arm} does not show its settings.")
    matches = [key for key in launch.settings if key.endswith(f".{name}")]
    if len(matches) > 1:
        raise InputError(f"The setting {name!r} could be any of {', '.join(matches)}.")
    if not matches:
        raise unknown(f"setting of {launch.engine}", name, launch.settings)
    return launch.settings[matches[0]]
