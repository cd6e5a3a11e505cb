"""The figures that are shown. An arm has one for each metric, and those of two arms give the change between them."""

from statistics import median

from msgspec.structs import replace

from tunegate.claims.evidence import Evidence
from tunegate.model import roles
from tunegate.model.findings import Ratio
from tunegate.stats.robust import typical
from tunegate.stats.verdicts import estimate_from


def figure_of(evidence: Evidence, arm: str, workload: str, metric: str, anchor: str = "") -> float | None:
    """Arms run in different blocks, and the machine drifts. So one has its median, and the others their ratio to it."""
    values = evidence.series(arm, workload, metric)
    if not values or min(values) <= 0:
        return median(values) if values else None
    anchor = anchor or _anchor(evidence, workload, metric)
    pairs = evidence.valid_pairs(arm, anchor, workload, metric)
    if arm == anchor or not pairs or min(anchors := evidence.series(anchor, workload, metric)) <= 0:
        return typical(values)
    return typical(anchors) * estimate_from(pairs).ratio


def _anchor(evidence: Evidence, workload: str, metric: str) -> str:
    """The arm under test, or else the one that was launched most."""
    counts = {arm: len(evidence.series(arm, workload, metric)) for arm in evidence.case.identity.arms}
    subject = roles.subject([arm for arm, count in counts.items() if count])
    return subject or max(counts, key=counts.__getitem__)


def with_shown_figures(finding: Ratio, evidence: Evidence, arm: str, workload: str, metric: str) -> Ratio:
    """The finding's ratio becomes the quotient of the figures that stand beside it."""
    tuned, yardstick = figure_of(evidence, arm, workload, metric), finding.yardstick
    if not (finding.ratio and tuned):
        return finding
    control = finding.control and figure_of(evidence, finding.against, workload, metric)
    if not yardstick:
        divisor = control
    elif yardstick.is_a_ratio:
        divisor = control and control * yardstick.value
    else:
        divisor = yardstick.value
    if not divisor:
        return finding
    finding = replace(finding, tuned=tuned, control=control, ratio=tuned / divisor)
    if finding.low is None or finding.high is None:
        return finding
    # The interval comes from the blocks that the two share, and their figures may rest on more.
    return replace(finding, low=min(finding.low, tuned / divisor), high=max(finding.high, tuned / divisor))
