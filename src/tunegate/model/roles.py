"""Which arm is meant where none is named. `control` and `tuned` are only the default names for these parts."""

from collections.abc import Sequence

_LIVE = ".baseline"


def live_twin(arm: str) -> str:
    """The arm that tunegate adds to launch `arm` on the build of its baseline."""
    return arm + _LIVE


def is_live_twin(arm: str) -> bool:
    return arm.endswith(_LIVE)


def reference(arms: Sequence[str]) -> str:
    """The arm that the others are compared with: `control`, or else the first that is not `tuned`."""
    if "control" in arms:
        return "control"
    return next((arm for arm in arms if arm != "tuned" and not is_live_twin(arm)), "")


def subject(arms: Sequence[str]) -> str:
    """The arm under test: `tuned`, or else the only one beside the reference. Empty if that is ambiguous."""
    arms = [arm for arm in arms if not is_live_twin(arm)]
    if "tuned" in arms:
        return "tuned"
    others = [arm for arm in arms if arm != reference(arms)] or arms
    return others[0] if len(others) == 1 else ""
