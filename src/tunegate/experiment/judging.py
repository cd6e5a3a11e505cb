"""What all claims share: how one is opened and closed, and the check that two arms really differ."""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from tunegate.engines import engine_named
from tunegate.errors import InvalidError, OutOfLaunchesError, unknown
from tunegate.experiment.schedule import Schedule
from tunegate.files import shown
from tunegate.records import Claim, Launch, Verdict, differing_settings

_MAX_SHOWN_SETTINGS = 12
# It follows from free memory, and so moves a little between launches of the same settings.
_NOT_A_CHOICE = "kv_cache_tokens"


def _brief(value: object) -> str:
    text = str(value)
    return text if len(text) <= 50 else f"{text[:24]}...{text[-23:]}"


class Subject:
    """An arm that claims are made about."""

    def __init__(self, schedule: Schedule, arm: str, part: str = "") -> None:
        self._schedule, self._case, self._part = schedule, schedule.case, part
        self._arm = self._known(arm)

    def _known(self, arm: str) -> str:
        if arm not in self._case.arms:
            raise unknown("arm", arm, self._case.arms)
        return arm

    def _claim(self, decide: Callable[[], dict[str, Any]], **fields: Any) -> Claim:
        """`decide` gives the verdict and the other findings, as fields of the claim."""
        try:
            findings = decide()
        except InvalidError as error:
            findings = {"verdict": Verdict.INVALID, "notes": [str(error)]}
        except OutOfLaunchesError as error:
            findings = {"verdict": Verdict.INCONCLUSIVE, "notes": [str(error)]}
        claim = Claim(case=self._case.name, arm=self._arm, workload=self._part, **(fields | findings))
        if not claim:
            claim = msgspec.structs.replace(claim, notes=[*claim.notes, *self._leads(claim.against)])
        self._schedule.context.on_claim(claim)
        return claim

    def _leads(self, against: str) -> list[str]:
        """Where to look next."""
        last = [made[-1] for arm in (against, self._arm) if (made := self._schedule.made(arm))]
        notes = []
        if len(last) == 2 and last[0].engine == last[1].engine and last[0].settings and last[1].settings:
            parts = [f"{name} {_brief(old)} -> {_brief(new)}" for name, (old, new) in differing_settings(*last).items()]
            more = f", and {len(parts) - _MAX_SHOWN_SETTINGS} more" * (len(parts) > _MAX_SHOWN_SETTINGS)
            listing = "; ".join(parts[:_MAX_SHOWN_SETTINGS]) or "none"
            notes.append(f"Settings that differ ({against} -> {self._arm}): {listing}{more}")
        for launch in last:
            if reasons := sorted({reason for gpu in launch.gpus for reason in gpu["throttling"]}):
                notes.append(f"A GPU was throttled under {launch.arm}: {', '.join(reasons)}.")
        logs = [shown(self._schedule.folder.path / name) for launch in last for name in launch.logs]
        return [*notes, f"Logs: {', '.join(logs)}"] if logs else notes

    def _highlights(self, arm: str) -> list[str]:
        launch = self._schedule.made(arm)[0]
        return engine_named(launch.engine).highlights(launch.settings)

    def _require_different(self, first: Sequence[Launch], second: Sequence[Launch]) -> None:
        one, other = first[0], second[0]
        arms = self._case.arms
        builds = [(each.engine, each.version, each.install, arms[each.arm].model) for each in (one, other)]
        if self._case.same_against_same or builds[0] != builds[1]:
            return
        # A setting that changes between launches of one arm is no difference between arms.
        restless = {n for group in (first, second) for each in group for n in differing_settings(group[0], each)}
        if not differing_settings(one, other).keys() - restless - {_NOT_A_CHOICE}:
            raise InvalidError(
                f"{one.arm} and {other.arm} resolved to the same settings on the same build, so there is no "
                "tuning to judge. If that is meant, declare the case same_against_same."
            )
