"""Claims about the settings that an engine resolved, in every launch of an arm."""

from typing import Any

from msgspec.structs import replace

from tunegate.claims.base import Claim, Open, holds
from tunegate.claims.evidence import Evidence
from tunegate.engines.arguments import same_value
from tunegate.errors import InputError, InvalidError, UnavailableError, unknown
from tunegate.model.findings import Finding, Ratio, Verdict
from tunegate.model.records import Launch
from tunegate.stats.verdicts import Risk


class Resolves(Claim, kw_only=True, frozen=True):
    kind = "setting"

    setting: str
    value: Any

    def statement(self, evidence: Evidence) -> str:
        return f"resolves {self.setting} to {self.value}"

    def judge(self, evidence: Evidence, risk: Risk) -> Finding | Open:
        resolved = [setting_of(launch, self.setting) for launch in evidence.launches(self.arm)]
        if not resolved:
            return Open(self.needs())
        finding = Finding(verdict=Verdict.PASS, launches=len(resolved))
        for value in resolved:
            if value != self.value and not same_value(self.value, value):
                return replace(finding, verdict=Verdict.FAIL, notes=[f"The engine resolved it to {value!r}."])
        return finding


class Raises(Claim, kw_only=True, frozen=True):
    """`metric` is the setting. It may follow from the device's memory, so it is compared within blocks."""

    kind = "setting"
    verb = "is"

    def statement(self, evidence: Evidence) -> str:
        return f"above {self.against}"

    def judge(self, evidence: Evidence, risk: Risk) -> Finding | Open:
        pairs = [self._numbers(*launches) for launches in evidence.blocks(self.arm, self.against)]
        if not pairs:
            return Open(self.needs())
        ours, theirs = min(pairs, key=lambda pair: pair[0] - pair[1])
        ratio = ours / theirs if theirs else None
        return Ratio(verdict=holds(ours > theirs), tuned=ours, control=theirs, ratio=ratio, launches=len(pairs))

    def _numbers(self, launch: Launch, partner: Launch) -> tuple[float, float]:
        ours, theirs = setting_of(launch, self.metric), setting_of(partner, self.metric)
        if not (isinstance(ours, int | float) and isinstance(theirs, int | float)):
            raise InvalidError(f"{self.metric} is not a number in both arms: {theirs!r} and {ours!r}.")
        return ours, theirs


def setting_of(launch: Launch, name: str) -> Any:
    """By its whole name, or by the end of a dotted one."""
    settings = launch.shown()
    if name in settings:
        return settings[name]
    if launch.attached and not launch.settings:
        raise UnavailableError(f"The attached server of {launch.arm} does not show its settings.")
    if not launch.settings:
        raise UnavailableError(
            f"The {launch.engine} engine of {launch.arm} does not report its settings. "
            "Claim a line of its log instead, or write an adapter."
        )
    matches = [key for key in settings if key.endswith(f".{name}")]
    if len(matches) > 1:
        raise InputError(f"The setting {name!r} could be any of {', '.join(matches)}.")
    if not matches:
        raise unknown(f"setting of {launch.engine}", name, launch.settings)
    return settings[matches[0]]
