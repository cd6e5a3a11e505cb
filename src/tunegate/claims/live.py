"""Whether a live twin is what it should be: the baseline's own build, at work."""

from tunegate.claims.differences.builds import between_builds
from tunegate.claims.evidence import Evidence


def objection(evidence: Evidence, arm: str, twin: str, workload: str) -> str:
    """Empty if there is none. A twin with today's dependencies would share their regression, and hide it."""
    if fault := evidence.fault(twin, workload):
        return fault
    stored = evidence.baseline.builds.get(arm)
    if not stored:
        return "The baseline does not record its build."
    for launch in evidence.launches(twin):
        if launch.build and (differences := between_builds(stored, launch.build, with_source=False)):
            return f"Its build came out differently this time. {differences[0].text}."
    return ""
