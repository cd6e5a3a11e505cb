"""The claim that an arm's replies under a load are ones that another arm would have written."""

from msgspec.structs import replace

from tunegate.claims.base import Claim, Open
from tunegate.claims.evidence import Evidence
from tunegate.model.findings import Figures, Finding, Verdict
from tunegate.model.metrics import REPLY_DISTANCE
from tunegate.model.reasons import InvalidEvidenceError
from tunegate.stats.verdicts import Risk

# Of the other arm's launches. Later ones bring few new replies.
MOST_SCORINGS = 4


class WritesLike(Claim, kw_only=True, frozen=True):
    kind = "replies"

    metric: str = REPLY_DISTANCE
    loss: float = 0
    limit: int = MOST_SCORINGS  # blocks
    cost_note: str = ""
    must_differ_from: list[str] = []

    def statement(self, evidence: Evidence) -> str:
        scorings = evidence.writings(self.arm, self.against, self.part).scorings(self.against, self.arm)
        if scorings and not any(scoring.replies for scoring in scorings):
            return f"has no more blanks, loops, lost tool calls or broken JSON than {self.against}"
        return f"writes like {self.against}"

    def judge(self, evidence: Evidence, risk: Risk) -> Finding | Open:
        launches = evidence.launches(self.arm, self.part)
        evidence.launches(self.against, self.part)
        if self.against in self.must_differ_from:
            evidence.require_different(self.arm, self.against)
        writings = evidence.writings(self.arm, self.against, self.part)
        scorings, to_score = writings.scorings(self.against, self.arm), [(self.against, self.arm)]
        if not scorings:
            evidence.require_right_replies(self.arm, self.against, self.part)
            return Open(self.needs(), scorings=to_score)
        if damage := writings.what_voids_a_speed():
            return Finding(verdict=Verdict.FAIL, reasons=[damage], launches=len(launches))
        if damage := evidence.writings(self.against, self.arm, self.part).unlike_itself():
            raise InvalidEvidenceError(damage)
        excess = writings.distance(self.loss)
        finding = Figures(
            verdict=Verdict.PASS,
            tuned=excess.mean if excess.tokens else None,
            launches=len(scorings),
            notes=[self.cost_note] if self.cost_note else [],
        )
        if not (suspicions := writings.beside_the_other(self.loss)):
            return finding
        surest = suspicions[0]
        if surest.excess.is_shown:
            return replace(finding, verdict=Verdict.FAIL, reasons=[surest.reason])
        doubt = finding.undecided(surest.reason)
        if len(scorings) < min(MOST_SCORINGS, self.limit):
            return Open(self.needs(), so_far=doubt, scorings=to_score)
        return doubt if surest.excess.is_likely else finding
