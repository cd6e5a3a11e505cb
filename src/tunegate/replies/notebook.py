"""What a case's launches have written and scored so far. It is never stored, since it holds whole prompts."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from tunegate.load.job import Exchange
from tunegate.load.keeping import may_hit_the_cache
from tunegate.replies.steps import Step
from tunegate.system.digests import digest

_SCORED = 4
# An arm's later launches have one reply scored for each workload, and not four.
_FULLY_SCORED_LAUNCHES = 3


@dataclass
class Notebook:
    # By arm and workload: the latest that were chosen to be scored.
    replies: dict[tuple[str, str], list[Exchange]] = field(default_factory=dict)
    # By arm, and then by all that came before the step. Blocks repeat their prompts, so few steps are asked twice.
    steps: defaultdict[str, dict[str, Step]] = field(default_factory=lambda: defaultdict(dict))
    _launches: defaultdict[tuple[str, str], int] = field(default_factory=lambda: defaultdict(int))
    _chosen: set[tuple[str, str]] = field(default_factory=set)  # an arm, and the digest of a reply

    def note(self, arm: str, workload: str, kept: Sequence[Exchange]) -> None:
        """Chooses the replies to score. Those that the arm has not written before come first."""
        self._launches[arm, workload] += 1
        new = [exchange for exchange in kept if (arm, digest_of(exchange)) not in self._chosen]
        chosen, count = _spread_over(new), self._launches[arm, workload]
        if chosen and count > _FULLY_SCORED_LAUNCHES:
            chosen = [chosen[count % len(chosen)]]
        self._chosen.update((arm, digest_of(exchange)) for exchange in chosen)
        # The others cost nothing again, and another arm may not have scored them yet.
        old = [each for each in self.replies.get((arm, workload), ()) if digest_of(each) not in map(digest_of, chosen)]
        self.replies[arm, workload] = [*chosen, *old][:_SCORED]


def _spread_over(kept: Sequence[Exchange]) -> list[Exchange]:
    """From early and late in the load, and from hits and misses of the cache."""
    in_order = sorted(kept, key=lambda exchange: (exchange.round, exchange.session, exchange.turn))
    hits = [exchange for exchange in in_order if may_hit_the_cache(exchange.timing)]
    misses = [exchange for exchange in in_order if not may_hit_the_cache(exchange.timing)]
    of_hits = min(len(hits), max(_SCORED // 2, _SCORED - len(misses)))
    return _evenly(misses, _SCORED - of_hits) + _evenly(hits, of_hits)


def _evenly(exchanges: list[Exchange], count: int) -> list[Exchange]:
    if len(exchanges) <= count:
        return exchanges
    return [exchanges[round(number * (len(exchanges) - 1) / (count - 1))] for number in range(count)]


def digest_of(exchange: Exchange) -> str:
    return digest([exchange.prompt, exchange.fields, "".join(exchange.reply.answer), exchange.reply.besides])
