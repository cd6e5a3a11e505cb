"""What a case's launches show to be wrong with an arm's replies to one workload."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

from tunegate.model.reasons import Damage, Degenerate, OtherProbabilities, UnlikeItself, UnlikelyTokens
from tunegate.model.records import CaseRecord, Launch
from tunegate.model.replies import Flaw, KeptReply, Parting, ScoredReply, Scoring
from tunegate.stats import damage
from tunegate.stats.damage import Excess, Noise

# Beyond the reference's noise. docs/replies.md measures harmless and harmful changes on either side of these.
_GAP, _DISTANCE = 0.01, 0.006
# No loss can be declared for an arm against itself, so this leaves room for a 4-bit KV cache, which is noisy.
_OWN_GAP = 0.1
# A loss of precision shows in the gaps at about twice its distance.
_GAP_OF_A_LOSS = 3
_CHANCE = 0.001
_MOST = 0.75
_NEAR_TIE = 1.5  # the largest gap that a 4-bit KV cache left was 1.2


@dataclass(frozen=True)
class Suspicion:
    reason: Damage
    excess: Excess


@dataclass(frozen=True)
class Writings:
    """`arm`'s replies, beside those of `other`, which may be empty."""

    case: CaseRecord
    history: Sequence[Launch]
    arm: str
    other: str
    workload: str

    def what_voids_a_speed(self, *, may_be_excused: bool = False) -> Damage | None:
        """While a scoring is still to come, few replies with a flaw `may_be_excused`."""
        return self._degenerate(may_be_excused) or self.unlike_itself()

    def awaits_a_scoring(self) -> bool:
        """Its few loops would void a speed, and a scoring by the other arm may yet excuse them."""
        if self.scorings(self.other, self.arm):
            return False
        return bool(self._degenerate(may_be_excused=False)) and not self.what_voids_a_speed(may_be_excused=True)

    def unlike_itself(self) -> Damage | None:
        return _shown(self._gaps_over(_OWN_GAP, _distinct(self.scorings(self.arm, self.arm)), UnlikeItself))

    def beside_the_other(self, loss: float) -> list[Suspicion]:
        """Each figure that is over its limit, the surest first. `loss` is a declared distance."""
        found = self._gaps_over(_GAP + _GAP_OF_A_LOSS * loss, self._by_the_other, UnlikelyTokens)
        if (excess := self.distance(loss)).is_likely:
            worst = max(self._by_the_other, key=lambda reply: sum(reply.distances))
            found.append(self._suspicion(OtherProbabilities, excess, worst))
        found += self._wrong_where_the_scores_end(_NEAR_TIE + _GAP_OF_A_LOSS * loss)
        return sorted(found, key=lambda each: (not each.excess.is_shown, not each.excess.is_likely))

    def distance(self, loss: float) -> Excess:
        distances = [reply.distances for reply in self._by_the_other]
        return damage.distance_excess(distances, self._noise(is_greedy=True), _DISTANCE, loss)

    def scorings(self, scorer: str, writer: str) -> list[Scoring]:
        """Every attempt, whether or not it gave scores."""
        return [scoring for scoring in self._all_scorings(scorer, writer) if scoring.workload == self.workload]

    def kept(self, arm: str) -> list[KeptReply]:
        return [reply for launch in self._launches(arm) for reply in launch.replies.get(self.workload, ())]

    def flawed(self, arm: str, flaw: Flaw | None = None) -> dict[str, KeptReply]:
        """By request, so that one which is sent in every block counts once."""
        if flaw is None:
            return {reply.request: reply for reply in self.kept(arm) if reply.flaws}
        return {reply.request: reply for reply in self.kept(arm) if flaw in reply.flaws}

    @cached_property
    def _by_the_other(self) -> list[ScoredReply]:
        return _distinct(self.scorings(self.other, self.arm))

    def _launches(self, arm: str) -> list[Launch]:
        return [launch for launch in self.history if launch.arm == arm and not launch.setback]

    def _all_scorings(self, scorer: str, writer: str) -> list[Scoring]:
        return [each for launch in self._launches(scorer) for each in launch.scorings if each.writer == writer]

    def _noise(self, *, is_greedy: bool) -> Noise:
        """One stream may show none, where a batch shows the model's. So the other workloads count too."""
        noises = []
        for scorings in (self.scorings(self.other, self.other), self._all_scorings(self.other, self.other)):
            noises.append(Noise.of([reply.gaps for reply in _distinct(scorings) if reply.is_greedy == is_greedy]))
        return max((noise for noise in noises if noise.is_known), key=lambda noise: noise.mean, default=noises[0])

    def _gaps_over(
        self, floor: float, scored: list[ScoredReply], kind: type[UnlikeItself | UnlikelyTokens]
    ) -> list[Suspicion]:
        found = []
        for is_greedy in (True, False):
            replies = [reply for reply in scored if reply.is_greedy == is_greedy]
            noise = self._noise(is_greedy=is_greedy)
            if not is_greedy:
                # A high temperature goes far into the tail, and only another arm shows how far is right.
                if not noise.is_known:
                    continue
                floor = max(floor, _OWN_GAP)
            excess = damage.gap_excess([reply.gaps for reply in replies], noise, floor)
            if excess.mean > excess.limit:
                found.append(self._suspicion(kind, excess, max(replies, key=lambda reply: sum(reply.gaps))))
        return found

    def _wrong_where_the_scores_end(self, limit: float) -> list[Suspicion]:
        """Some replies can be scored only up to their first other token, and the means forgive one such token."""
        greedy = [reply for reply in self._by_the_other if reply.is_greedy]
        wrong = [reply for reply in greedy if reply.gaps[-1] > limit]
        others_own = _distinct(self.scorings(self.other, self.other))
        if not wrong or len(wrong) < _MOST * len(greedy) or any(reply.gaps[-1] > limit for reply in others_own):
            return []
        excess = Excess(fmean(reply.gaps[-1] for reply in wrong), limit, len(wrong), is_shown=False, is_likely=True)
        return [self._suspicion(UnlikelyTokens, excess, wrong[0])]

    def _suspicion(
        self, kind: type[UnlikeItself | UnlikelyTokens | OtherProbabilities], excess: Excess, worst: ScoredReply
    ) -> Suspicion:
        reason = kind(
            arm=self.arm,
            workload=self.workload,
            other="" if kind is UnlikeItself else self.other,
            example=worst.parting,
            mean=excess.mean,
            limit=excess.limit,
            tokens=excess.tokens,
        )
        return Suspicion(reason, excess)

    def _degenerate(self, may_be_excused: bool) -> Damage | None:
        ours, theirs = ({reply.request: reply for reply in self.kept(arm)} for arm in (self.arm, self.other))
        if not (ours and theirs):
            return None
        for flaw in Flaw:
            flawed, other_flawed = self.flawed(self.arm, flaw), self.flawed(self.other, flaw)
            counts, other_counts = (len(flawed), len(ours)), (len(other_flawed), len(theirs))
            is_shown = damage.chance_of_so_many(*counts, *other_counts) < _CHANCE
            if flawed and not other_flawed and not is_shown:
                is_shown = self._few_are_enough(flaw, flawed.values(), len(ours), may_be_excused)
            if is_shown:
                return Degenerate(
                    arm=self.arm,
                    workload=self.workload,
                    other=self.other,
                    example=self._example(flawed.values(), theirs),
                    flaw=flaw,
                    counts=counts,
                    other_counts=other_counts,
                )
        return None

    def _example(self, flawed: Iterable[KeptReply], theirs: Mapping[str, KeptReply]) -> Parting:
        """With the other arm's reply to the same request, if that was kept."""
        reply = max(flawed, key=lambda reply: reply.request in theirs)
        expected = theirs[reply.request].text if reply.request in theirs else ""
        is_private = self.case.identity.workloads[self.workload].is_private
        return Parting(prompt=reply.prompt, written=reply.text, expected=expected, is_private=is_private)

    def _few_are_enough(self, flaw: Flaw, flawed: Collection[KeptReply], kept: int, may_be_excused: bool) -> bool:
        """For a flaw that the other arm never has, in too few replies for a test."""
        if flaw is Flaw.BROKEN_JSON:
            return True  # a grammar is a promise
        if len(flawed) < _MOST * kept:
            return False
        if flaw in (Flaw.NO_CALL, Flaw.WRONG_CALL):
            return True
        if not any(reply.is_greedy for reply in flawed):
            # No score tells a sampled loop from bad luck. But each is a new draw, and luck does not last.
            drawn = self.kept(self.arm)
            return sum(flaw in reply.flaws for reply in drawn) >= max(2, _MOST * len(drawn))
        # A near tie can lead a healthy arm into a loop. A scoring between the two arms shows if that was all.
        digests = {reply.digest for reply in flawed}
        scored = [reply for reply in self._by_the_other if reply.digest in digests]
        if not self.scorings(self.other, self.arm):
            scored = _distinct(self.scorings(self.arm, self.other))
        if scored := [reply for reply in scored if reply.is_greedy]:
            return 2 * sum(max(reply.gaps) > _NEAR_TIE for reply in scored) > len(scored)
        return not may_be_excused


def _shown(suspicions: Iterable[Suspicion]) -> Damage | None:
    return next((each.reason for each in suspicions if each.excess.is_shown), None)


def _distinct(scorings: Iterable[Scoring]) -> list[ScoredReply]:
    """A reply that an arm wrote again in a later block is no new evidence."""
    return list({reply.digest: reply for scoring in scorings for reply in scoring.replies}.values())
