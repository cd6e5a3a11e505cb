"""A sweep's claim. The values race, and the leader is named the winner only if it wins again on fresh blocks."""

from dataclasses import replace
from statistics import fmean

from tunegate.claims.base import Claim, Open
from tunegate.claims.evidence import Evidence
from tunegate.claims.ranking import Race
from tunegate.model.cases import Knob
from tunegate.model.findings import Finding, Verdict
from tunegate.model.metrics import LATENCIES, figure
from tunegate.model.records import Launch, Setback
from tunegate.stats import verdicts
from tunegate.stats.verdicts import Risk

# At each look. A winner has to win every duel, so more rivals do not make a wrong one likelier.
_DUEL_RISK = Risk(wrong_pass=0.025, false_alarm=0.025)


class Ranks(Claim, kw_only=True, frozen=True):
    """The race is over once every value is clearly behind the leader, or has shared `limit` blocks with it."""

    kind = "sweep"

    knob: Knob
    limit: int

    def needs(self) -> list[str]:
        return list(self.knob.values)

    def statement(self, evidence: Evidence) -> str:
        winner = self._confirmed(evidence)
        name, values = self.knob.name, self.knob.values
        if isinstance(winner, str) and winner:
            return f"{name} is best at {values[winner]}"
        race = Race(self.knob, evidence)
        if race.unlike_work:
            return f"the values of {name} cannot be ranked"
        if not race.leader:
            return f"no value of {name} {'met the limits' if race.scoreless else 'could be measured'}"
        leads = f"no value of {name} is shown to be the best: {values[race.leader]} leads"
        others = [standing for arm, standing in race.standings().items() if arm != race.leader]
        if tied := [standing.value for standing in others if standing.tied]:
            return f"{leads}, tied within noise with {'; '.join(tied)}"
        if any(standing.ratio and standing.high is None for standing in others):
            return f"{leads} after one block, and the noise is not known yet"
        return f"{leads}, but fresh blocks have not confirmed it"

    def judge(self, evidence: Evidence, risk: Risk) -> Finding | Open:
        so_far, launches = Race(self.knob, evidence), len(evidence.history)
        if so_far.unlike_work:
            return Finding(verdict=Verdict.INVALID, launches=launches, notes=[so_far.unlike_work])
        winner = self._confirmed(evidence)
        if isinstance(winner, list):
            notes = self._missed_limits(evidence, so_far.leader)
            return Open(winner, so_far=Finding(verdict=Verdict.INCONCLUSIVE, launches=launches, notes=notes))
        race = Race(self.knob, evidence, winner)
        # A value that never works is a result. One that worked and then broke, or was paused, may have been the best.
        lost = [
            f"{self.knob.values[arm]} may work but could not be measured, so the best is unknown. {fault}"
            for arm, fault in race.faults.items()
            if any(map(_may_work, evidence.made(arm)))
        ]
        if lost or not (race.leader or race.scoreless):
            return Finding(verdict=Verdict.INVALID, launches=launches, notes=lost)
        if not race.leader:
            return Finding(verdict=Verdict.FAIL, launches=launches)
        has_limits = evidence.case.identity.workloads[self.knob.workload].goodput
        notes = self._missed_limits(evidence, race.leader) if has_limits else _latency_costs(race)
        return Finding(verdict=Verdict.PASS, launches=launches, winner=winner, notes=notes)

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

    def _confirmed(self, evidence: Evidence) -> str | list[str]:
        """The winner, which is empty if there is none. Or else the arms to launch next."""
        for last in dict.fromkeys(launch.block for launch in evidence.history):
            race = Race(self.knob, _until(evidence, last))
            if not self._still_racing(race):
                break
        else:
            return self._still_racing(Race(self.knob, evidence))
        whole = Race(self.knob, evidence)
        working = whole.working
        if race.leader not in working or whole.unlike_work:
            return ""
        standings = {arm: race.standing(arm) for arm in working if arm != race.leader}
        ranked = sorted(standings, key=lambda arm: -(standings[arm].ratio or 0))
        # The runner-up first, since a leader that is only lucky most likely fails there.
        rounds = [ranked[:1], [arm for arm in ranked[1:] if not standings[arm].behind]]
        fresh = Race(self.knob, _after(evidence, last))
        for rivals in rounds:
            duels = {rival: self._duel(fresh, race.leader, rival) for rival in rivals}
            if Verdict.FAIL in duels.values():
                return ""
            if undecided := [rival for rival, verdict in duels.items() if verdict is Verdict.INCONCLUSIVE]:
                return [arm for arm in working if arm == race.leader or arm in undecided]
        return race.leader

    def _still_racing(self, race: Race) -> list[str]:
        if race.unlike_work:
            return race.working  # a part of the evidence may show it by chance. `judge` asks the whole
        standings = {arm: race.standing(arm) for arm in race.working}
        unsettled = [
            arm
            for arm, standing in standings.items()
            if arm != race.leader and not standing.behind and standing.launches < self.limit
        ]
        if unsettled or (race.leader and standings[race.leader].launches < 2):
            return [arm for arm in race.working if arm in unsettled or arm == race.leader]
        return []

    def _duel(self, fresh: Race, leader: str, rival: str) -> Verdict:
        """Inconclusive while another block may help."""
        pairs = fresh.pairs(leader, rival)[: self.limit]
        for count in range(2, len(pairs) + 1):
            look = verdicts.judge_pairs(pairs[:count], verdicts.gain(0, higher_is_better=True), _DUEL_RISK)
            if look.verdict is Verdict.PASS:
                return Verdict.PASS
            # A leader that trails is unlikely to be crowned by more blocks, unless a single 0 put it there.
            wins = sum(ours > theirs for ours, theirs in pairs[:count])
            if look.ratio <= 1 and not (fresh.had_zero(leader) and wins == count - 1):
                return Verdict.FAIL
        return Verdict.FAIL if len(pairs) == self.limit else Verdict.INCONCLUSIVE


def _may_work(launch: Launch) -> bool:
    """A search for capacity can end without a figure because the server was too fast for it."""
    trials = [trial for measurement in launch.measurements.values() for trial in measurement.trials]
    was_too_fast = any(trial.passed or trial.client_saturated for trial in trials)
    return was_too_fast or not launch.all_problems() or launch.setback is Setback.PAUSE


def _until(evidence: Evidence, block: int) -> Evidence:
    return replace(evidence, history=[launch for launch in evidence.history if launch.block <= block])


def _after(evidence: Evidence, block: int) -> Evidence:
    return replace(evidence, history=[launch for launch in evidence.history if launch.block > block])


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
