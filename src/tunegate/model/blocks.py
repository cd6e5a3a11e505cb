"""A block: one launch of each arm being compared, on the same devices at nearly the same time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

# Launches further apart than this are not "at nearly the same time".
MAX_GAP_SECONDS = 60


@dataclass(frozen=True)
class Start:
    """One arm's part of a block."""

    arm: str
    index: int
    tasks: Sequence[str] = ()
    scores: Sequence[str] = ()  # the other arms whose replies it scores


@dataclass(frozen=True)
class Block:
    number: int  # from 1, for each case
    slot: int
    starts: Sequence[Start]  # in the order of launching
    workloads: Sequence[str]
    # By workload, for those that may be repeated in rounds: the noise within launches over that between them.
    proportions: Mapping[str, float] = field(default_factory=dict)
    is_try: bool = False  # it guides a search, and confirms nothing
