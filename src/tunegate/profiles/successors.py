"""Matches what only one arm ran with what only the other did: a kernel that was renamed, or replaced."""

import re
from collections.abc import Mapping, Set
from dataclasses import dataclass

_WORDS = re.compile(r"[a-z]{2,}")
_IN_ANY_NAME = {"aten", "at", "native", "void", "kernel", "ggml", "compute", "forward", "anonymous", "namespace"}
_LEAST_LIKENESS = 0.5


@dataclass(frozen=True)
class Lone:
    """It ran in one arm, and hardly in the other."""

    name: str
    ms: float
    operators: Set[str]  # that launched it, if it is a kernel


def successors(gone: list[Lone], new: list[Lone], *, are_kernels: bool) -> Mapping[str, str]:
    """For each name that has one, the new name under which it is shown. Several may have the same."""
    heirs: dict[str, str] = {}
    for old in gone:
        best = max(new, key=lambda other: _fit(old, other), default=None)
        if best and _fit(old, best)[0] >= _LEAST_LIKENESS:
            heirs[old.name] = best.name
    matched = [old for old in gone if old.name in heirs]
    left_over = []
    for other in new:
        if other.name not in heirs.values():
            origin = max(matched, key=lambda old: _fit(old, other), default=None)
            if origin and _fit(origin, other)[0] >= _LEAST_LIKENESS:
                heirs[other.name] = heirs[origin.name]  # one became several
            else:
                left_over.append(other)
    # In a graph a kernel has no operator, and its successor may have any name.
    if are_kernels and len(left_over) == 1 and len(gone) - len(matched) == 1:
        heirs |= {old.name: left_over[0].name for old in gone if old.name not in heirs}
    return heirs


def _fit(old: Lone, new: Lone) -> tuple[float, float]:
    """Their likeness from 0 to 1, and then how near their times are."""
    ours, theirs = (set(_WORDS.findall(lone.name.lower())) - _IN_ANY_NAME for lone in (old, new))
    likeness = len(ours & theirs) / max(1, len(ours | theirs))
    if old.operators & new.operators:
        likeness = (1 + likeness) / 2
    return likeness, -abs(old.ms - new.ms)
