"""Which arm is meant where none is named. `control` and `tuned` are only the default names for these parts."""

from collections.abc import Sequence


def reference(arms: Sequence[str]) -> str:
    """The arm that the others are compared with: `control`, or else the first that is not `tuned`."""
    if "control" in arms:
        return "control"
    return next((arm for arm in arms if arm != "tuned"), "")


def subject(arms: Sequence[str]) -> str:
    """The arm under test: `tuned`, or else the only one beside the reference. Empty if that is ambiguous."""
    if "tuned" in arms:
        return "tuned"
    others = [arm for arm in arms if arm != reference(arms)] or arms
    return others[0] if len(others) == 1 else ""
