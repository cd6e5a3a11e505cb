"""What differs between two arms, the likeliest cause first. Nothing here shows that a difference is the cause."""

from collections.abc import Mapping

from tunegate.claims.differences import behaviour, builds, logs, settings
from tunegate.claims.differences.base import Difference
from tunegate.claims.evidence import Evidence
from tunegate.model.records import Launch


def between_arms(evidence: Evidence, arm: str, against: str, names: Mapping[str, str] = {}) -> list[Difference]:
    """Each reads from `against` to `arm`. `names` has what the user calls an arm, where that is not its name."""
    old, new = (launches_that_worked(evidence, name) for name in (against, arm))
    if not (old and new):
        return []
    differences = [
        *builds.between_launches(evidence.case, old[0], new[0]),
        *settings.between(old, new),
        *behaviour.between(old, new),
        *logs.between(evidence.folder, old, new, names),
    ]
    return sorted(differences, key=lambda difference: difference.rank)


def launches_that_worked(evidence: Evidence, arm: str) -> list[Launch]:
    return [launch for launch in evidence.made(arm) if not launch.problems]
