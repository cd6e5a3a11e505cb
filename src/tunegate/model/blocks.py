"""A block: one launch of each arm being compared, on the same devices at nearly the same time."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from msgspec.structs import replace

from tunegate.model.records import Launch

# Launches further apart than this are not "at nearly the same time".
MAX_GAP_SECONDS = 60


@dataclass(frozen=True)
class Start:
    """One arm's part of a block."""

    arm: str
    index: int
    tasks: Sequence[str] = ()


@dataclass(frozen=True)
class Block:
    number: int  # from 1, for each case
    slot: int
    starts: Sequence[Start]  # in the order of launching
    workloads: Sequence[str]


def in_blocks(launches: Sequence[Launch]) -> list[Launch]:
    """Launches in the order of their blocks.

    Launches that were stored without a block share one if they have the same index and ran one straight after
    the other. Those blocks are numbered below zero, so that they come first and meet no stored number.
    """
    loose = sorted((launch for launch in launches if not launch.block), key=lambda launch: launch.started)
    groups: list[list[Launch]] = []
    for launch in loose:
        if groups and _follows(groups[-1][-1], launch):
            groups[-1].append(launch)
        else:
            groups.append([launch])
    placed = [launch for launch in launches if launch.block]
    for number, group in enumerate(groups, -len(groups)):
        placed += [replace(launch, block=number, position=position) for position, launch in enumerate(group)]
    return sorted(placed, key=lambda launch: (launch.block, launch.position))


def _follows(first: Launch, second: Launch) -> bool:
    try:
        latest = datetime.fromisoformat(first.started) + timedelta(seconds=first.seconds + MAX_GAP_SECONDS)
        return first.index == second.index and datetime.fromisoformat(second.started) <= latest
    except (ValueError, TypeError, OverflowError):
        return False  # an uploaded run folder can hold anything
