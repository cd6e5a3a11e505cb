"""What differs between two arms, the likeliest cause first. Nothing here shows that a difference is the cause."""

from collections.abc import Mapping

from tunegate.claims.differences import behaviour, builds, logs, settings
from tunegate.claims.differences.base import Difference as Difference
from tunegate.claims.evidence import Evidence


def between_arms(evidence: Evidence, arm: str, against: str, names: Mapping[str, str] = {}) -> list[Difference]:
    """Each reads from `against` to `arm`. `names` has what the user calls an arm, where that is not its name."""
    old, new = evidence.worked(against), evidence.worked(arm)
    if not (old and new):
        return []
    differences = [
        *builds.between_launches(evidence.case, old[0], new[0]),
        *settings.between(old, new),
        *behaviour.between(evidence, arm, against),
        *logs.between(evidence.folder, old, new, names),
    ]
    return sorted(differences, key=lambda difference: difference.rank)
