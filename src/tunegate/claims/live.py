"""How today's arms and a live twin stand to those that a baseline had."""

from tunegate.claims.differences import between_builds, since_build
from tunegate.claims.evidence import Evidence
from tunegate.model.builds import Build
from tunegate.store.records import edits


def change_since_baseline(evidence: Evidence, arm: str) -> str:
    """Empty if the arm is shown to be as the baseline measured it, so that only the machine can have moved it."""
    baseline = evidence.baseline
    build = baseline.builds.get(arm)
    for launch in evidence.launches(arm):
        if build and launch.build and launch.build.source and is_another(build, launch.build):
            return f"The build of {arm} has changed since the baseline"
        if not (launch.build and launch.build.is_identified):
            return f"Nothing shows which build {arm} runs"
        if not build or bool(build.code) != bool(launch.build.code):
            return f"The baseline does not record all of the build of {arm}"
        if edited := edits(baseline.arms[arm], launch, with_install=False):
            return f"{arm} has been edited since the baseline ({'; '.join(edited)})"
    return ""


def is_another(old: Build, new: Build) -> bool:
    return bool(since_build(old, new))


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
