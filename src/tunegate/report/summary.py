"""The table for a pull request: every main figure of every arm, claimed or not, and how the arms compare."""

import shlex
from collections.abc import Iterator, Sequence

from tunegate.claims.evidence import Evidence
from tunegate.claims.figures import figure_of, with_shown_figures
from tunegate.errors import InvalidError
from tunegate.model import roles
from tunegate.model.arms import Command
from tunegate.model.findings import JudgedClaim, Ratio, Score, Verdict
from tunegate.model.metrics import COSTS, GUARDED, HIGHER_IS_BETTER, figure, with_unit
from tunegate.model.records import Evaluation, Launch
from tunegate.report.changes import in_brief
from tunegate.report.scope import shape
from tunegate.stats.verdicts import estimate_from

_MAX_ARMS = 8


class Summary:
    def __init__(self, evidence: Evidence, claims: Sequence[JudgedClaim]) -> None:
        self._evidence, self._claims = evidence, claims
        self._arms = [arm for arm in evidence.case.identity.arms if any(map(_has_figures, evidence.worked(arm)))]
        self._subject, self._reference = roles.subject(self._arms), roles.reference(self._arms)
        if self._subject:
            self._pairs = [(self._subject, arm) for arm in self._arms if arm != self._subject]
        else:
            self._pairs = [(arm, self._reference) for arm in self._arms if arm != self._reference]
        engines = {arm: identity.engine for arm, identity in evidence.case.identity.arms.items()}
        is_tuning = self._subject != self._reference and engines.get(self._subject) == engines.get(self._reference)
        self._rivals = [arm for arm in self._arms if is_tuning and engines[arm] != engines[self._subject]]

    def header(self) -> list[str]:
        changes = [f"{arm} against {other}" for arm, other in self._pairs]
        return ["workload", "metric", *self._arms, *changes, *(f"gap to {rival} closed" for rival in self._rivals)]

    def rows(self) -> list[list[str]]:
        """Empty for a search, which has a table of its own."""
        is_search = self._evidence.case.knob or any(claim.kind == "bisect" for claim in self._claims)
        if is_search or len(self._arms) > _MAX_ARMS:
            return []
        rows = []
        for workload in self._evidence.case.identity.workloads:
            rows += [self._speed_row(workload, metric) for metric in self._metrics(workload)]
        rows += map(self._accuracy_row, self._evidence.case.tasks)
        return [row for row in rows if set(row[2:]) - {"-"}]

    def _metrics(self, workload: str) -> list[str]:
        claimed = [c.metric for c in self._claims if c.workload == workload and c.metric in HIGHER_IS_BETTER]
        main = self._evidence.case.identity.workloads[workload].main_metric
        return list(dict.fromkeys([*GUARDED, main, *claimed, *COSTS, "accept_length"]))

    def _speed_row(self, workload: str, metric: str) -> list[str]:
        row = [workload, with_unit(metric)]
        row += [figure(figure_of(self._evidence, arm, workload, metric)) for arm in self._arms]
        for arm, other in self._pairs:
            change = self._change(arm, other, workload, metric)
            row.append(in_brief(metric, change.ratio, change.low, change.high) if change and change.ratio else "-")
        return row + [self._closed(rival, workload, metric) for rival in self._rivals]

    def _change(self, arm: str, other: str, workload: str, metric: str) -> Ratio | None:
        """None where a claim would have no ratio either, as for unlike work or wrong replies."""
        try:
            pairs = self._evidence.pairs(arm, other, workload, metric)
        except InvalidError:
            return None
        if not pairs:
            return None
        found = estimate_from(pairs)
        low, high = found.shown if len(pairs) > 1 else (None, None)
        change = Ratio(verdict=Verdict.INCONCLUSIVE, against=other, control=1, ratio=found.ratio, low=low, high=high)
        return with_shown_figures(change, self._evidence, arm, workload, metric)

    def _closed(self, rival: str, workload: str, metric: str) -> str:
        """The share of the reference's gap to a rival that the tuning makes up."""
        gain = self._change(self._subject, self._reference, workload, metric)
        lead = self._change(rival, self._reference, workload, metric)
        if not (gain and gain.ratio and lead and lead.ratio and metric in HIGHER_IS_BETTER):
            return "-"
        # A share of a gap that may be nothing would be all noise.
        bounds = (lead.low or lead.ratio, lead.high or lead.ratio)
        if not (min(bounds) > 1 if HIGHER_IS_BETTER[metric] else max(bounds) < 1):
            return "no gap shown"
        return f"{(gain.ratio - 1) / (lead.ratio - 1):.0%}"

    def _accuracy_row(self, task: str) -> list[str]:
        graded = {arm: answers for arm in self._arms if (answers := _graded(self._evidence, arm, task))}
        if not graded:
            return []
        questions, seed = len(next(iter(graded.values())).answers), self._evidence.case.tasks[task].get("seed", 0)
        row = [f"{task}, N={questions}, seed {seed}", "accuracy"]
        row += [f"{graded[arm].accuracy:.3f}" if arm in graded else "-" for arm in self._arms]
        for arm, other in self._pairs:
            if arm in graded and other in graded:
                points = 100 * (graded[arm].accuracy - graded[other].accuracy)
                row.append(f"{points:+.1f} points{self._interval_of_accuracy(arm, other, task)}")
            else:
                row.append("-")
        return row + ["-"] * len(self._rivals)

    def _interval_of_accuracy(self, arm: str, other: str, task: str) -> str:
        for claim in self._claims:
            found, is_about_them = claim.figures, (claim.arm, claim.against, claim.workload) == (arm, other, task)
            if is_about_them and isinstance(found, Score) and found.level and None not in (found.low, found.high):
                return f" ({100 * (found.low or 0):+.1f} to {100 * (found.high or 0):+.1f})"
        return ""

    def what_ran(self, *, with_private: bool = True) -> Iterator[str]:
        case = self._evidence.case
        yield f"Hardware: {case.machine}" + (f", driver {case.driver}" if case.driver else "")
        for name, workload in case.identity.workloads.items():
            yield f"Load {name}: {shape(workload)}"
        for arm in sorted(filter(self._evidence.made, case.identity.arms), key=lambda arm: arm not in self._arms):
            launch = (self._evidence.worked(arm) or self._evidence.made(arm))[0]
            engine = f"{launch.engine} {launch.build.label if launch.build else ''}".strip()
            yield f"{arm}: {case.identity.arms[arm].model} on {engine}{', attached' if launch.attached else ''}"
            if launch.build and launch.build.source:
                yield f"  build: {launch.build.source}"
            for command in launch.commands:
                yield f"  {' '.join([*self._variables(launch, command, with_private), shlex.join(command.argv)])}"

    def _variables(self, launch: Launch, command: Command, with_private: bool) -> Iterator[str]:
        """The arm's own. A value that sets no arm apart may be anything, and a comment is public."""
        others = [self._evidence.worked(arm)[0] for arm in self._arms]
        for name, value in command.env.items():
            key = name if name in launch.env else f"{command.role}.{name}"
            if key in launch.env or (name == "TUNEGATE_TUNINGS" and value):
                is_shared = key in launch.env and all(
                    other.env.get(key) == launch.env[key] for other in others if other.engine == launch.engine
                )
                yield f"{name}={'...' if is_shared and not with_private else shlex.quote(value)}"


def _has_figures(launch: Launch) -> bool:
    return bool(launch.measurements or launch.evaluations)


def _graded(evidence: Evidence, arm: str, task: str) -> Evaluation | None:
    """None for a task that has no right answers, too."""
    for launch in evidence.worked(arm):
        evaluation = launch.evaluations.get(task)
        if evaluation and not evaluation.problems and any(answer.expected for answer in evaluation.answers):
            return evaluation
    return None
