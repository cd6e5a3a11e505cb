"""A block: one launch of each arm being compared, on the same devices at nearly the same time."""

from collections.abc import Sequence
from dataclasses import dataclass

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
