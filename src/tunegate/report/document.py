"""What a report says, read from run folders. Each format only lays this out."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from tunegate.claims.evidence import Evidence
from tunegate.claims.search import Final
from tunegate.model.arms import differing
from tunegate.model.baselines import Revision
from tunegate.model.findings import JudgedClaim, Verdict
from tunegate.model.outcomes import Outcome, Ruling, RunRecord
from tunegate.model.profiles import Comparison
from tunegate.model.records import CaseRecord, Launch
from tunegate.report import frontiers, profiles, searches, sweeps
from tunegate.report import launches as words
from tunegate.report.changes import ON_INTERVALS
from tunegate.report.claims import notes
from tunegate.report.lead import lead
from tunegate.report.results import as_json
from tunegate.report.summary import Summary
from tunegate.store.runs import CaseFolder, Run


class Section(Struct, kw_only=True):
    """One case of one run."""

    evidence: Evidence
    case: CaseRecord
    verdict: Verdict
    claims: list[JudgedClaim]
    rig: str
    cautions: list[str]
    incidents: list[str]  # launches that went wrong, even if a later one made up for them
    public_incidents: list[str]  # the same, without what may quote the user's own prompts
    history: list[Revision]
    reproduce: list[str]
    is_smoke: bool  # so its figures say nothing
    profiles: list[Comparison]

    @property
    def title(self) -> str:
        return f"{self.case.name} on {self.case.machine}"

    @property
    def first_launches(self) -> dict[str, Launch]:
        """By arm, in the case's order."""
        first = {}
        for arm in self.case.identity.arms:
            if launches := self.evidence.worked(arm) or self.evidence.made(arm):
                first[arm] = launches[0]
        return first

    @property
    def remarks(self) -> list[str]:
        """What a reader should know even of claims that passed."""
        remarks, warnings = [], []
        for claim in self.claims:
            if claim and claim.kind != "drift":
                where = f"On {claim.workload}: " if claim.kind == "sweep" and claim.workload else ""
                remarks += [where + note for note in notes(claim)]
            if claim.kind == "sweep" and self.case.knob and self.case.knob.is_searched:
                remarks += searches.duels(Final(self.evidence))
            if claim.finding.warning:
                warnings.append(f"Warning: {claim.finding.warning}")
        return list(dict.fromkeys(remarks + warnings))

    @property
    def on_intervals(self) -> str:
        if any(claim.figures.low and claim.ratio and not claim.figures.level for claim in self.claims):
            return f"{ON_INTERVALS} This run's claims keep older figures, from the blocks up to their verdicts."
        return ON_INTERVALS

    @property
    def summary(self) -> Summary:
        return Summary(self.evidence, self.claims)

    @property
    def winners(self) -> dict[str, str]:
        return sweeps.winners(self.case.knob, self.claims) if self.case.knob else {}

    @property
    def sweep_tables(self) -> list[tuple[list[str], list[list[str]]]]:
        """A header and its rows, for each load."""
        if not (knob := self.case.knob):
            return []
        if knob.is_searched:
            rows = searches.rows(Final(self.evidence), self.evidence, self.winners.get(knob.workload, ""))
            return [searches.as_table(knob, rows)]
        tables = []
        for load in knob.workloads:
            header = sweeps.header(knob)
            if knob.other_workloads:
                header[0] = f"value, on {load}"
            tables.append((header, sweeps.rows(knob.on(load), self.evidence, self.winners.get(load, ""))))
        return tables

    @property
    def frontier(self) -> list[frontiers.Point]:
        if self.is_smoke:
            return []
        return frontiers.points(self.evidence, frontiers.loads_of(self.evidence), self.winners)

    @property
    def frontier_table(self) -> tuple[list[str], list[list[str]]]:
        return frontiers.as_table(self.frontier, "value" if self.case.knob else "arm")

    @property
    def settings(self) -> list[tuple[str, str, str, str]]:
        """Arm, setting, the first arm's value and this one's: for the arms that serve the same engine and model."""
        served = [launch for launch in self.first_launches.values() if launch.measurements or launch.evaluations]
        rows = []
        for launch in served[1:]:
            if launch.engine == served[0].engine:
                for name, (old, new) in differing(served[0].shown(), launch.shown()).items():
                    rows.append((launch.arm, name, str(old), str(new)))
        return rows


class Document(Struct, kw_only=True):
    ruling: Ruling
    advice: list[str]
    runs: list[RunRecord]
    sections: list[Section]

    @property
    def verdict(self) -> Verdict:
        return self.ruling.verdict

    @property
    def unproved(self) -> list[JudgedClaim]:
        """Failures first."""
        claims = [claim for run in self.runs for claim in run.claims if not claim]
        return sorted(claims, key=lambda claim: claim.verdict is Verdict.INCONCLUSIVE)

    @property
    def unjudged(self) -> list[Outcome]:
        """Tests that were skipped, or that failed without a claim to show for it."""
        return [outcome for run in self.runs for outcome in run.outcomes if outcome.is_unjudged]

    @property
    def pending(self) -> list[str]:
        return [test for run in self.runs for test in run.pending]

    def plain(self) -> dict[str, Any]:
        """The JSON form."""
        cases, unjudged = list(map(_plain_case, self.sections)), list(map(_plain_outcome, self.unjudged))
        return {"format": 1, "verdict": self.verdict, "cases": cases, "unjudged": unjudged, "pending": self.pending}


def _plain_case(section: Section) -> dict[str, Any]:
    keys = ("arm", "setting", "first_arm", "value")
    return {
        "name": section.case.name,
        "hardware": section.case.hardware.name,
        "identity": section.case.identity,
        "verdict": section.verdict,
        "claims": list(map(as_json, section.claims)),
        "frontier": [frontiers.as_json(point, section.evidence) for point in section.frontier],
        "rig": section.rig,
        "cautions": section.cautions,
        "incidents": section.incidents,
        "differing_settings": [dict(zip(keys, row, strict=True)) for row in section.settings],
        "launches": list(map(_plain_launch, section.evidence.history)),
        "reproduce": section.reproduce,
        "profiles": list(map(profiles.as_json, section.profiles)),
    }


def _plain_outcome(outcome: Outcome) -> dict[str, Any]:
    return asdict(outcome) | {"claims": list(map(as_json, outcome.claims))}


def _plain_launch(launch: Launch) -> dict[str, Any]:
    return {
        "arm": launch.arm,
        "index": launch.index,
        "block": launch.block,
        "slot": launch.slot,
        "rig": launch.rig,
        "setback": launch.setback,
        "version": launch.version,
        "problems": launch.all_problems(),
        "workloads": {name: measurement.summary() for name, measurement in launch.measurements.items()},
    }


def _section(record: RunRecord, folder: CaseFolder) -> Section:
    evidence = Evidence.stored_in(folder)
    case = evidence.case
    claims = [claim for claim in record.claims if claim.case == case.name]
    failures = [o.reproduce for o in record.outcomes if any(c.case == case.name and not c for c in o.claims)]
    return Section(
        evidence=evidence,
        case=case,
        verdict=Verdict.worst(claim.verdict for claim in claims),
        claims=claims,
        rig=words.rigs_used(evidence.history),
        cautions=words.cautions(case, evidence.history),
        incidents=words.incidents(folder.spoiled()),
        public_incidents=words.incidents(folder.spoiled(), with_private=False),
        history=record.history.get(case.name, []),
        reproduce=list(dict.fromkeys([record.command, *failures])),
        is_smoke=record.smoke,
        profiles=folder.profiles(),
    )


def read(runs: Sequence[Run], commit: str = "") -> Document:
    records, sections = [], []
    runs = list(dict.fromkeys(runs))  # a folder that is named twice counts once
    for run in runs:
        records.append(run.record())
        sections += [_section(records[-1], folder) for folder in run.cases()]
    start = lead(runs, commit)
    return Document(ruling=start.ruling, advice=start.advice(), runs=records, sections=sections)
