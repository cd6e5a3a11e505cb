"""Each claim's interval against its tolerance, as places along a line of the page."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tunegate.model.findings import JudgedClaim, Ratio
from tunegate.model.metrics import HIGHER_IS_BETTER, with_unit
from tunegate.report.changes import in_brief, signed

_MARGIN = 1.1
_LEAST_SPAN = 0.02


@dataclass(frozen=True)
class Bar:
    """Places are percentages of the width, on a scale of logarithms. No change is at 50, and better is to the right."""

    claim: JudgedClaim
    title: str
    change: str
    low: float
    middle: float
    high: float
    line: float
    line_label: str


def bars(claims: Sequence[JudgedClaim]) -> list[Bar]:
    """Each has a scale of its own, or one large gain would flatten all the rest."""
    drawn = []
    for claim in claims:
        found = claim.figures
        if not (isinstance(found, Ratio) and found.ratio and found.low and found.high and found.line):
            continue
        if min(found.low, found.ratio, found.high, found.line) <= 0:
            continue
        sign = 1 if HIGHER_IS_BETTER.get(claim.metric) else -1
        logs = [sign * math.log(value) for value in (found.low, found.ratio, found.high, found.line)]
        span = _MARGIN * max(_LEAST_SPAN, *map(abs, logs))
        *ends, line = (round(50 + 50 * value / span, 1) for value in logs)
        low, middle, high = sorted(ends)
        title = f"{claim.workload}, {with_unit(claim.metric)}: {claim.arm} {claim.statement}"
        change = in_brief(claim.metric, found.ratio, found.low, found.high)
        drawn.append(Bar(claim, title, change, low, middle, high, line, signed(found.line - 1)))
    return drawn
