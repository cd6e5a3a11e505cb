"""Which of a knob's values damage the replies or the answers. Those cannot be its best."""

from contextlib import suppress

from tunegate.claims.accuracy import answers_as_well
from tunegate.claims.base import Open
from tunegate.claims.evidence import Evidence
from tunegate.claims.replies import MOST_SCORINGS
from tunegate.errors import InvalidError
from tunegate.model.cases import Knob
from tunegate.model.findings import Finding, Verdict
from tunegate.model.reasons import Other, Reason
from tunegate.model.records import Setback
from tunegate.stats.verdicts import PAIRED

# In a sweep, the arm that leaves the knob as the engine has it.
DEFAULT = "control"


def reference_of(knob: Knob, evidence: Evidence) -> str:
    """The arm that says what is right: the default, or the first value that works if that does not."""
    for arm in (DEFAULT, *knob.values):
        judged = [launch for launch in evidence.made(arm) if launch.setback in (None, Setback.CRASH)]
        has_failed = bool(judged) and all(launch.problems_on(knob.workload) for launch in judged)
        if arm in evidence.case.identity.arms and not (has_failed or evidence.fault(arm, knob.workload)):
            return arm
    return ""


def damaged_values(knob: Knob, evidence: Evidence, arms: list[str]) -> dict[str, Reason]:
    """By arm, of those given."""
    reference, found = reference_of(knob, evidence), {}
    # Until the reference has been launched, the value with the fewest flaws stands in.
    partner = reference
    if not evidence.writings(reference, "", knob.workload).kept(reference):
        partner = min(arms, key=lambda arm: len(evidence.writings(arm, "", knob.workload).flawed(arm)), default="")
    for arm in arms:
        writings = evidence.writings(arm, "" if arm == partner else partner, knob.workload)
        # None is crowned on a doubt, so what is only likely counts too.
        likely = [each.reason for each in writings.beside_the_other(knob.reply_loss) if each.excess.is_likely]
        reason: Reason | None = writings.what_voids_a_speed(may_be_excused=bool(to_score(knob, evidence, [arm])))
        reason = reason or next(iter(likely), None) or _worse_answers(knob, evidence, arm, reference)
        if reason:
            found[arm] = reason
    return found


def to_score(knob: Knob, evidence: Evidence, arms: list[str], *, has_default: bool = False) -> Open | None:
    """The block that the reference still needs, to score these arms or to answer the task.

    `has_default` says that the planner can add the default, if the case does not list it yet.
    """
    reference, unscored = reference_of(knob, evidence), []
    if has_default and DEFAULT not in evidence.case.identity.arms:
        reference = DEFAULT
    # Scores need only the reference's log-probabilities, and it has none if it could not score itself.
    own_scorings = evidence.writings(reference, "", knob.workload).scorings(reference, reference)
    can_score = not own_scorings or any(scoring.replies for scoring in own_scorings)
    for arm in arms:
        writings = evidence.writings(arm, reference, knob.workload)
        can_be_scored = can_score and writings.kept(arm)
        scorings = len(writings.scorings(reference, arm))
        suspicions = writings.beside_the_other(knob.reply_loss)
        is_in_doubt = scorings < MOST_SCORINGS and suspicions and not suspicions[0].excess.is_shown
        if reference and arm != reference and can_be_scored and (is_in_doubt or not scorings):
            unscored.append(arm)
    pairs = [(reference, arm) for arm in unscored]
    if not evidence.made(reference) and (unscored or (knob.task and any(map(evidence.worked, arms)))):
        return Open([reference], scorings=pairs)
    # A doubt needs new replies, and those of an earlier session are gone. So their writers come again.
    return Open([*unscored, reference], scorings=pairs) if unscored else None


def _worse_answers(knob: Knob, evidence: Evidence, arm: str, reference: str) -> Reason | None:
    if not knob.task or arm == reference:
        return None
    with suppress(InvalidError):  # the claim on the leader's answers reports it
        finding = answers_as_well(arm, reference, knob.task).judge(evidence, PAIRED)
        if isinstance(finding, Finding) and finding.verdict is Verdict.FAIL:
            return Other(f"It answers {knob.task} worse than {reference}.")
    return None
