"""A search's claims. It tries combinations, and then its leader must win again on fresh blocks."""

from functools import cached_property

from msgspec.structs import replace

from tunegate.claims import work
from tunegate.claims.base import Claim, Open
from tunegate.claims.evidence import Evidence, value_of
from tunegate.claims.looks import without_zero
from tunegate.claims.soundness import to_score
from tunegate.claims.sweep import duel
from tunegate.claims.tries import STOCK, Result, Tries, share_within_limits
from tunegate.model.findings import Finding, Verdict, Winner
from tunegate.model.metrics import CAPACITY_SHARE, higher_is_better
from tunegate.model.reasons import BrokenSite, Other, Reason
from tunegate.model.records import Launch
from tunegate.stats import verdicts
from tunegate.stats.verdicts import PAIRED, Pair, Risk

# In a duel, a launch that misses the limits counts as this share of the other.
_MISSED = 0.1
# The best of many tries is likelier to be lucky than any one value, so it must beat stock as a tuning has to.
_AGAINST_STOCK = Risk(PAIRED.wrong_pass, PAIRED.wrong_pass)


class HasTried(Claim, kw_only=True, frozen=True):
    kind = "launch"

    count: int
    workloads: list[str]

    def parts(self) -> list[str]:
        return self.workloads

    def statement(self, evidence: Evidence) -> str:
        return f"{self.count} combinations are tried"

    def judge(self, evidence: Evidence, risk: Risk) -> Finding | Open:
        tries = Tries(evidence)
        if len(tries.tried) >= self.count and not tries.to_repeat:
            return Finding(verdict=Verdict.PASS)
        scored = {scoring.writer for launch in evidence.made(STOCK) for scoring in launch.scorings}
        scorings = [(STOCK, arm) for arm in tries.loads if arm not in scored]
        return Open([STOCK], max(1, self.count - len(tries.tried)), scorings=scorings, is_try=True)


class Final:
    """The two best tries, beside the stock arm. Only blocks after the last try count."""

    def __init__(self, evidence: Evidence) -> None:
        self.tries = tries = Tries(evidence)
        last_try = max((launch.block for launch in evidence.history if launch.is_try), default=0)
        self._fresh = tries.evidence.after(last_try)
        best = tries.best_of_each(of_tries_alone=True)
        self.stock = best.pop(STOCK, None)
        within = [result for result in best.values() if result.meets_limits]
        self.lapsed = [result.arm for result in within if self._has_lapsed(result)]
        self.finalists = [result for result in within if result.arm not in self.lapsed][:2]
        pairs = self.pairs(*self.finalists) if len(self.finalists) == 2 else []
        if len(pairs) > 1 and verdicts.estimate_from(pairs).ratio < 1:
            self.finalists.reverse()

    @property
    def leader(self) -> Result | None:
        return next(iter(self.finalists), None)

    @cached_property
    def scoring(self) -> Open:
        """What the check of the leader's replies still needs. It has no arms if that is nothing."""
        if not self.leader:
            return Open([])
        return to_score(self.tries.knob.on(self.leader.workload), self.tries.evidence, [self.leader.arm]) or Open([])

    def _has_lapsed(self, result: Result) -> bool:
        """It met the limits in its try, and no longer does."""
        return self.is_fresh(result) and share_within_limits(self._fresh, result.arm, result.workload) < CAPACITY_SHARE

    def misses_limits(self, result: Result) -> bool:
        """In any fresh launch."""
        return min(self._fresh.series(result.arm, result.workload, "share_within_limits"), default=1) < CAPACITY_SHARE

    def is_fresh(self, result: Result) -> bool:
        return len(self._fresh.launches(result.arm, result.workload)) > 1

    def pairs(self, one: Result, other: Result) -> list[Pair]:
        """Each at its own best load. Their ratio is above 1 where `one` is the better."""
        pairs = []
        for ours, theirs in self._fresh.blocks(one.arm, other.arm):
            if one.workload in ours.measurements and other.workload in theirs.measurements:
                pairs.append(
                    without_zero((self._score(ours, one.workload), self._score(theirs, other.workload)), _MISSED)
                )
        return pairs

    def _score(self, launch: Launch, workload: str) -> float:
        value = value_of(launch, workload, self.tries.knob.metric)
        if not value or launch.measurements[workload].metrics.get("share_within_limits", 1) < CAPACITY_SHARE:
            return 0
        return value if higher_is_better(self.tries.knob.metric) else 1 / value

    def against_stock(self, limit: int) -> Verdict:
        """A leader that works beats a stock arm that does not."""
        if not self.leader:
            return Verdict.FAIL
        if not self.stock:
            return Verdict.PASS if self.is_fresh(self.leader) else Verdict.INCONCLUSIVE
        return duel(self.pairs(self.leader, self.stock), limit, _AGAINST_STOCK)


class Confirms(Claim, kw_only=True, frozen=True):
    kind = "sweep"

    limit: int  # blocks
    remarks: list[str] = []  # on the tries
    cut_short: Reason | None = None  # why there were fewer of them than asked for

    def statement(self, evidence: Evidence) -> str:
        final = Final(evidence)
        tried = f"{len(final.tries.tried)} combinations tried"
        if not final.leader:
            return f"none of the {tried} works within the limits and leaves the replies right"
        leader = final.tries.knob.values[final.leader.arm]
        if set(self._duels(final).values()) == {Verdict.PASS}:
            return f"{leader} is the best of the {tried}"
        if final.against_stock(self.limit) is Verdict.PASS:
            return f"{leader} leads the {tried} and beats stock, but is not shown to beat the runner-up"
        return f"{leader} leads the {tried}, but is not shown to beat stock"

    def judge(self, evidence: Evidence, risk: Risk) -> Finding | Open:
        final = Final(evidence)
        tries = final.tries
        out = [f"{tries.knob.values[arm]} is out. {reason}" for arm, reason in tries.damaged.items()]
        so_far = Finding(verdict=Verdict.INCONCLUSIVE, launches=len(evidence.history), notes=[*self.remarks, *out])
        if not (leader := final.leader) or isinstance(self.cut_short, BrokenSite):
            return self._without_a_leader(tries, so_far)
        rivals = [*final.finalists[1:], *filter(None, [final.stock])]
        beside = [each.arm for each in (leader, *rivals) if leader.workload in tries.loads[each.arm]]
        if unlike := work.most_unlike({arm: tries.evidence.work_done(arm, leader.workload) for arm in beside}):
            return replace(so_far, verdict=Verdict.INVALID, reasons=[unlike])
        duels = self._duels(final)
        undecided = [rival for rival in rivals if duels[rival.arm] is Verdict.INCONCLUSIVE]
        if Verdict.INCONCLUSIVE in duels.values() or final.scoring.arms:
            arms = [each.arm for each in (leader, *undecided) if each.arm not in final.scoring.arms]
            blocks = self.limit - min((len(final.pairs(leader, rival)) for rival in undecided), default=self.limit)
            return Open(
                [*arms, *final.scoring.arms],
                blocks=max(1, blocks),
                so_far=so_far,
                scorings=[*final.scoring.scorings, *((STOCK, each.arm) for each in final.finalists)],
                likely_blocks=max(1, blocks - 1),
                parts=[each.workload for each in (leader, *undecided)],
            )
        if Verdict.FAIL in duels.values():
            return replace(so_far, verdict=Verdict.PASS)
        return Winner(verdict=Verdict.PASS, winner=leader.arm, launches=so_far.launches, notes=so_far.notes)

    def _without_a_leader(self, tries: Tries, so_far: Finding) -> Finding:
        if self.cut_short:
            return so_far.undecided(self.cut_short)
        if tries.loads.keys() - {STOCK}:
            return replace(so_far, verdict=Verdict.FAIL)
        return replace(so_far, verdict=Verdict.INVALID, reasons=[Other(tries.faults[tries.tried[0]])])

    def _duels(self, final: Final) -> dict[str, Verdict]:
        """By rival. Once the leader has lost to stock, it does not matter whether it beats the runner-up."""
        duels = {STOCK: final.against_stock(self.limit)}
        for rival in final.finalists[1:]:
            pairs = final.pairs(final.finalists[0], rival)
            duels[rival.arm] = Verdict.FAIL if duels[STOCK] is Verdict.FAIL else duel(pairs, self.limit)
        return duels
