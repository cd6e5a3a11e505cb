"""The gaps between the events of streams, as counts, so that memory does not grow with a long load."""

from collections import Counter, deque
from collections.abc import Iterable, Mapping, Sequence
from itertools import repeat
from operator import mul, sub

_STEPS_IN_A_MILLISECOND = 100
# Counting waits until the clock has stopped, unless more times than this are held.
_MAX_HELD = 2**22


class GapCounter:
    def __init__(self) -> None:
        self._counts: Counter[int] = Counter()
        self._waiting: deque[Sequence[float]] = deque()
        self._held = 0

    def add(self, stamps: Sequence[float]) -> None:
        """The times of one reply's events."""
        self._waiting.append(stamps)
        self._held += len(stamps)
        while self._held > _MAX_HELD:
            self._count_oldest()

    def counts(self) -> dict[int, int]:
        while self._waiting:
            self._count_oldest()
        return dict(self._counts)

    def _count_oldest(self) -> None:
        stamps = self._waiting.popleft()
        self._held -= len(stamps)
        # This runs for every token, so it has no loop in Python.
        steps = map(mul, map(sub, stamps[1:], stamps), repeat(1000.0 * _STEPS_IN_A_MILLISECOND))
        self._counts.update(map(float.__round__, steps))


def metrics(of_each_process: Iterable[Mapping[int, int]]) -> dict[str, float]:
    """A reader waits for a whole gap, however many tokens end it. So a gap is not divided among them."""
    counts: Counter[int] = Counter()
    for some in of_each_process:
        counts.update(some)
    del counts[0]  # events that came together are one arrival
    if not counts:
        return {}
    longer, allowed = 0, counts.total() / 100
    for gap in sorted(counts, reverse=True):
        longer += counts[gap]
        if longer > allowed:
            break
    return {"p99_itl_ms": gap / _STEPS_IN_A_MILLISECOND, "max_itl_ms": max(counts) / _STEPS_IN_A_MILLISECOND}
