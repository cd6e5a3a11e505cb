"""A seeded sample of a load's replies. It is drawn as they are sent, since their number may not be known."""

import heapq
from hashlib import blake2b

from tunegate.load.job import Exchange, Timing

# Of the requests that a cache could serve, and again of the others.
_KEPT = 8


class Keeper:
    """Each request draws a lot, and the highest lots are kept. So every arm of a block keeps the same requests."""

    def __init__(self, seed: int | None) -> None:
        self._seed = seed
        self._heaps: dict[bool, list[tuple[bytes, Exchange]]] = {True: [], False: []}

    def wants(self, session: int, turn: int, timing: Timing) -> bool:
        if self._seed is None:
            return False
        heap = self._heaps[may_hit_the_cache(timing)]
        return len(heap) < _KEPT or self._lot(session, turn) > heap[0][0]

    def keep(self, exchange: Exchange) -> None:
        heap = self._heaps[may_hit_the_cache(exchange.timing)]
        heapq.heappush(heap, (self._lot(exchange.session, exchange.turn), exchange))
        if len(heap) > _KEPT:
            heapq.heappop(heap)

    def kept(self) -> list[Exchange]:
        return [exchange for heap in self._heaps.values() for _, exchange in heap]

    def _lot(self, session: int, turn: int) -> bytes:
        return blake2b(f"{self._seed} {session} {turn}".encode(), digest_size=16).digest()


def may_hit_the_cache(timing: Timing) -> bool:
    return timing.is_follow_up or timing.new_share < 0.9
