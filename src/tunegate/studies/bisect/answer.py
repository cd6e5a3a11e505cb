"""Gathers what a bisection found, with the builds named as the user listed them."""

from collections.abc import Mapping, Sequence

from tunegate.claims import differences
from tunegate.claims.evidence import Evidence
from tunegate.errors import InvalidError
from tunegate.experiment.loop import Loop
from tunegate.model.findings import Finding, JudgedClaim, Ratio, Verdict
from tunegate.readers.builds import Listed
from tunegate.report.bisection import Answer, Size
from tunegate.report.claims import example, notes
from tunegate.studies.bisect.base import Bisects, Progress

_TOP_DIFFERENCES = 5


def deciding(loop: Loop, claims: Sequence[Bisects]) -> Bisects:
    """Of one for each workload: the first that names a build, or else the least reassuring.

    Every launch serves all of the workloads, so the later searches start with the blocks of the earlier ones.
    """
    unnamed = []
    for claim in claims:
        (judged,) = loop.settle([claim])
        if judged.winner:
            return claim
        if not loop.evidence().refuses(next(iter(claim.builds)), claim.part):
            unnamed.append((claim, judged.verdict))
    doubtful = [claim for claim, verdict in unnamed if verdict in (Verdict.INCONCLUSIVE, Verdict.INVALID)]
    return [*doubtful, *(claim for claim, _ in unnamed), claims[0]][0]


def answer_of(
    claim: Bisects, judged: JudgedClaim, evidence: Evidence, listed: Mapping[str, Listed], run: str
) -> Answer:
    """`listed` is by arm, and `run` is the folder as it is shown."""
    try:
        progress = claim.progress(evidence)
    except InvalidError:  # the claim has the reason
        progress = Progress(judged.finding)
    names, order = claim.builds, list(claim.builds)
    suspects = []
    if progress.suspect:
        suspects = order[order.index(progress.last_good) + 1 : order.index(progress.suspect) + 1]
    between = differences.between_arms(evidence, judged.winner, judged.against, names)
    answer = Answer(
        verdict=judged.verdict,
        metric=claim.metric,
        suspects=[names[arm] for arm in suspects],
        probability=progress.probability,
        ends=_size(progress.ends),
        ends_between=[names[arm] for arm in progress.span],
        launches=len(evidence.history) + len(evidence.set_aside),
        skipped={names[arm]: str(why) for arm, why in claim.skipped(evidence).items()},
        differences=[difference.text for difference in between[:_TOP_DIFFERENCES]],
        notes=[*notes(judged), *example(judged)],
        workload=claim.part,
        run=run,
    )
    if judged.winner:
        answer.confirmed = True
        answer.last_good = names[progress.last_good]
        answer.change = _size(judged.figures)
    if judged.winner and len(suspects) == 1:
        build = listed[judged.winner]
        answer.first_bad, answer.first_bad_line, answer.subject = build.text, build.line, build.subject
    return answer


def _size(finding: Finding) -> Size | None:
    if not isinstance(finding, Ratio) or finding.ratio is None or finding.low is None or finding.high is None:
        return None
    return Size(finding.ratio, finding.low, finding.high, finding.launches)
