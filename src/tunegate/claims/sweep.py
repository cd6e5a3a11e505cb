"""A sweep's claim. The values race, and the leader is named the winner only if it wins again on fresh blocks."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from tunegate.claims.base import Claim, Open, holds
from tunegate.claims.evidence import Evidence
from tunegate.claims.ranking import Race
from tunegate.claims.soundness import to_score
from tunegate.model.cases import Knob
from tunegate.model.findings import Finding, Verdict, Winner
from tunegate.model.metrics import LATENCIES, figure
from tunegate.model.reasons import Other, Reason
from tunegate.model.records import Launch, Setback
from tunegate.stats import verdicts
from tunegate.stats.verdicts import Pair, Risk

# At each look. A winner has to win every duel, so more rivals do not make a wrong one likelier.
_DUEL_RISK = Risk(wrong_pass=0.025, false_alarm=0.025)
# For the race, and again to confirm its leader.
_LIKELY_BLOCKS = 3


class Ranks(Claim, kw_only=True, frozen=True):
    """The race is over once every value is clearly behind the leader, or has shared `limit` blocks with it."""

    kind = "sweep"

    knob: Knob
    limit: int
    has_default: bool = False  # the planner can launch the engine with the knob left alone

    def needs(self) -> list[str]:
        return list(self.knob.values)

    def statement(self, evidence: Evidence) -> str:
        confirmed = self._confirmed(evidence)
        name, values = self.knob.name, self.knob.values
        if isinstance(confirmed, Winner):
            return f"{name} is best at {values[confirmed.winner]}"
        race = Race(self.knob, evidence)
        if race.unlike_work:
            return f"the values of {name} cannot be ranked"
        if not race.leader and race.damaged:
            return f"no value of {name} works and leaves the replies right"
        if not race.leader:
            return f"no value of {name} {'met the limits' if race.scoreless else 'could be measured'}"
        leads = f"no value of {name} is shown to be the best: {values[race.leader]} leads"
        others = race.standings()
        del others[race.leader]
        if tied := [standing.value for standing in others.values() if standing.tied]:
            return f"{leads}, tied within noise with {'; '.join(tied)}"
        if any(standing.ratio and standing.high is None for standing in others.values()):
            return f"{leads} after one block, and the noise is not known yet"
        return f"{leads}, but fresh blocks have not confirmed it"

    def judge(self, evidence: Evidence, risk: Risk) -> Finding | Open:
        so_far, launches = Race(self.knob, evidence), len(evidence.history)
        if scoring := to_score(self.knob, evidence, [*so_far.working, *so_far.damaged], has_default=self.has_default):
            return scoring
        if so_far.unlike_work:
            return Finding(verdict=Verdict.INVALID, launches=launches, reasons=[so_far.unlike_work])
        confirmed = self._confirmed(evidence)
        if isinstance(confirmed, Open):
            notes = self._missed_limits(evidence, so_far.leader)
            return replace(confirmed, so_far=Finding(verdict=Verdict.INCONCLUSIVE, launches=launches, notes=notes))
        race = Race(self.knob, evidence, confirmed.winner) if confirmed else so_far
        lost = self._lost_values(race, evidence)
        if lost or not (race.leader or race.scoreless or race.damaged):
            return Finding(verdict=Verdict.INVALID, launches=launches, reasons=lost)
        out = [f"{self.knob.values[arm]} is out. {reason}" for arm, reason in race.damaged.items()]
        if not race.leader:
            is_past_the_limits = not race.damaged and _has_a_score_elsewhere(evidence)
            return Finding(verdict=holds(is_past_the_limits), launches=launches, notes=out)
        finding = (confirmed or Finding(verdict=Verdict.PASS, launches=launches)).noting(*out)
        if evidence.case.identity.workloads[self.knob.workload].goodput:
            return finding.noting(*self._missed_limits(evidence, race.leader))
        return finding.noting(*_latency_costs(race))

    def _lost_values(self, race: Race, evidence: Evidence) -> list[Reason]:
        """A value that never works is a result. One that worked and broke, or was paused, may be the best."""
        return [
            Other(f"{self.knob.values[arm]} may work but could not be measured, so the best is unknown. {fault}")
            for arm, fault in race.faults.items()
            if any(map(_may_work, evidence.made(arm)))
        ]

    def _missed_limits(self, evidence: Evidence, leader: str) -> list[str]:
        """The best value need not be a good one."""
        done = evidence.work_done(leader, self.knob.workload)
        shares = [metrics["share_within_limits"] for metrics in done if "share_within_limits" in metrics]
        if min(shares, default=1) == 1:
            return []
        note = f"{self.knob.values[leader]} misses the limits in {1 - fmean(shares):.1%} of its requests"
        if min(shares) == 0:
            note += f", and in all of them in {shares.count(0)} of its {len(shares)} launches"
        notes = [f"{note}."]
        for latency, limit in evidence.case.identity.workloads[self.knob.workload].goodput.items():
            metric = f"median_{latency}_ms"
            if (worst := max(metrics.get(metric, 0) for metrics in done)) > limit:
                notes.append(f"Its {metric} reached {figure(worst)}, over the limit of {limit:g}.")
        return notes

    def _confirmed(self, evidence: Evidence) -> Winner | Open | None:
        """None if the sweep is over, and has no winner."""
        whole = Race(self.knob, evidence)
        for last in evidence.block_numbers():
            race = Race(self.knob, evidence.until(last), whole=evidence)
            if not self._still_racing(race):
                break
        else:
            racing = self._still_racing(whole)
            to_race = max(1, _LIKELY_BLOCKS - len(evidence.block_numbers()))
            return Open(racing, 2 * self.limit, likely_blocks=to_race + 2 * _LIKELY_BLOCKS / max(2, len(racing)))
        if race.leader not in whole.working or whole.unlike_work:
            return None
        standings = {arm: race.standing(arm) for arm in whole.working if arm != race.leader}
        ranked = sorted(standings, key=lambda arm: -(standings[arm].ratio or 0))
        # The runner-up first, since a leader that is only lucky most likely fails there.
        rounds = [ranked[:1], [arm for arm in ranked[1:] if not standings[arm].behind]]
        fresh = Race(self.knob, evidence.after(last), whole=evidence)
        for rivals in rounds:
            had_zero = fresh.had_zero(race.leader)
            duels = {rival: duel(fresh.pairs(race.leader, rival), self.limit, had_zero=had_zero) for rival in rivals}
            if Verdict.FAIL in duels.values():
                return None
            if undecided := [rival for rival in rivals if duels[rival] is Verdict.INCONCLUSIVE]:
                done = len(fresh.pairs(race.leader, undecided[0]))
                return Open(
                    self._in_order([race.leader, *undecided]), self.limit, likely_blocks=max(1, _LIKELY_BLOCKS - done)
                )
        return Winner(verdict=Verdict.PASS, winner=race.leader, launches=len(evidence.history))

    def _still_racing(self, race: Race) -> list[str]:
        if race.unlike_work:
            return race.working  # a part of the evidence may show it by chance. `judge` asks the whole
        unsettled = []
        for arm in race.working:
            standing = race.standing(arm)
            if arm != race.leader and not standing.behind and standing.launches < self.limit:
                unsettled.append(arm)
        if unsettled or (race.leader and len(race.shares(race.leader)) < 2):
            return self._in_order([race.leader, *unsettled])
        return []

    def _in_order(self, arms: list[str]) -> list[str]:
        return [arm for arm in self.knob.values if arm in arms]


def duel(pairs: Sequence[Pair], limit: int, risk: Risk = _DUEL_RISK, *, had_zero: bool = False) -> Verdict:
    """Of a leader with a rival, from fresh blocks. Inconclusive while another block may help."""
    pairs = pairs[:limit]
    for count in range(2, len(pairs) + 1):
        look = verdicts.judge_pairs(pairs[:count], verdicts.gain(0, higher_is_better=True), risk)
        if look.verdict is Verdict.PASS:
            return Verdict.PASS
        # A leader that trails is unlikely to be crowned by more blocks, unless a single 0 put it there.
        wins = sum(ours > theirs for ours, theirs in pairs[:count])
        if look.ratio <= 1 and not (had_zero and wins == count - 1):
            return Verdict.FAIL
    return Verdict.FAIL if len(pairs) == limit else Verdict.INCONCLUSIVE


def _has_a_score_elsewhere(evidence: Evidence) -> bool:
    """A sweep over loads is meant to go on until no value meets the limits."""
    knob = evidence.case.knob
    if not (knob and knob.other_workloads):
        return False
    return any(any(evidence.series(arm, load, knob.metric)) for arm in knob.values for load in knob.workloads)


def _may_work(launch: Launch) -> bool:
    """A search for capacity can end without a figure because the server was too fast for it."""
    for measurement in launch.measurements.values():
        if any(trial.passed or trial.client_saturated for trial in measurement.trials):
            return True
    return not launch.all_problems() or launch.setback is Setback.PAUSE


def _latency_costs(race: Race) -> list[str]:
    standings, notes = race.standings(), []
    leader = standings[race.leader]
    for metric in LATENCIES:
        measured = [standing for standing in standings.values() if metric in standing.latencies]
        if metric not in leader.latencies or len(measured) < 2:
            continue
        quickest = min(measured, key=lambda standing: standing.latencies[metric])
        latency, least = leader.latencies[metric], quickest.latencies[metric]
        if latency > least:
            notes.append(
                f"{leader.value} costs {latency / least - 1:.1%} in {metric}: {figure(latency)}, "
                f"against {figure(least)} at {quickest.value}."
            )
        else:
            notes.append(f"{leader.value} also has the lowest {metric}.")
    return notes
