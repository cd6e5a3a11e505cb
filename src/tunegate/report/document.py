"""What a report says, read from run folders. Each format only lays this out."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from tunegate.claims.evidence import Evidence
from tunegate.model.baselines import Revision
from tunegate.model.findings import JudgedClaim, Verdict
from tunegate.model.outcomes import Outcome, Ruling, RunRecord
from tunegate.model.records import CaseRecord, Launch, differing_settings
from tunegate.report import launches as words
from tunegate.report import sweeps
from tunegate.report.lead import Lead, lead
from tunegate.store.runs import CaseFolder, Run


class Section(Struct, kw_only=True):
    """One case of one run."""

    evidence: Evidence
    verdict: Verdict
    claims: list[JudgedClaim]
    incidents: list[str]  # launches that went wrong, even if a later one made up for them
    history: list[Revision]
    reproduce: list[str]

    @property
    def case(self) -> CaseRecord:
        return self.evidence.case

    @property
    def launches(self) -> Sequence[Launch]:
        return self.evidence.history

    @property
    def rig(self) -> str:
        return words.rigs_used(self.launches)

    @property
    def cautions(self) -> list[str]:
        return words.cautions(self.case, self.launches)

    @property
    def title(self) -> str:
        return f"{self.case.name} on {self.case.machine}"

    @property
    def first_launches(self) -> dict[str, Launch]:
        """By arm, in the case's order."""
        first = {launch.arm: launch for launch in reversed(self.launches)}
        first |= {launch.arm: launch for launch in reversed(self.launches) if not launch.problems}
        return {arm: first[arm] for arm in self.case.identity.arms if arm in first}

    @property
    def remarks(self) -> list[str]:
        """What a reader should know even of claims that passed."""
        notes = [note for claim in self.claims if claim for note in claim.notes if claim.kind != "drift"]
        return list(dict.fromkeys([*notes, *(f"Warning: {c.warning}" for c in self.claims if c.warning)]))

    @property
    def winner(self) -> str:
        return next((claim.winner for claim in self.claims if claim.winner), "")

    @property
    def sweep_rows(self) -> list[list[str]]:
        return sweeps.rows(self.case.knob, self.evidence, self.winner) if self.case.knob else []

    @property
    def settings(self) -> list[tuple[str, str, str, str]]:
        """Arm, setting, the first arm's value and this one's: for the arms that serve the same engine and model."""
        served = [launch for launch in self.first_launches.values() if launch.measurements or launch.evaluations]
        return [
            (launch.arm, name, str(old), str(new))
            for launch in served[1:]
            if launch.engine == served[0].engine
            for name, (old, new) in differing_settings(served[0], launch).items()
        ]


class Document(Struct, kw_only=True):
    lead: Lead
    runs: list[RunRecord]
    sections: list[Section]

    @property
    def ruling(self) -> Ruling:
        return self.lead.ruling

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

    def plain(self) -> dict[str, Any]:
        """The JSON form."""
        cases = [
            {
                "name": section.case.name,
                "hardware": section.case.hardware.name,
                "identity": section.case.identity,
                "verdict": section.verdict,
                "claims": section.claims,
                "rig": section.rig,
                "cautions": section.cautions,
                "incidents": section.incidents,
                "differing_settings": [
                    dict(zip(("arm", "setting", "first_arm", "value"), row, strict=True)) for row in section.settings
                ],
                "launches": [
                    {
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
                    for launch in section.launches
                ],
                "reproduce": section.reproduce,
            }
            for section in self.sections
        ]
        pending = [test for run in self.runs for test in run.pending]
        return {"format": 1, "verdict": self.verdict, "cases": cases, "unjudged": self.unjudged, "pending": pending}


def _section(record: RunRecord, folder: CaseFolder) -> Section:
    evidence = Evidence.stored_in(folder)
    case = evidence.case
    claims = [claim for claim in record.claims if claim.case == case.name]
    failures = [o.reproduce for o in record.outcomes if any(c.case == case.name and not c for c in o.claims)]
    return Section(
        evidence=evidence,
        verdict=Verdict.worst(claim.verdict for claim in claims),
        claims=claims,
        incidents=words.incidents(folder.spoiled()),
        history=record.history.get(case.name, []),
        reproduce=list(dict.fromkeys([record.command, *failures])),
    )


def read(runs: Sequence[Run], commit: str = "") -> Document:
    records = {run: run.record() for run in runs}
    return Document(
        lead=lead(list(records), commit),
        runs=list(records.values()),
        sections=[_section(record, folder) for run, record in records.items() for folder in run.cases()],
    )
