"""Seeded prompts of given lengths, alone, behind shared prefixes, or as the turns of conversations."""

import random
from collections.abc import Iterator
from functools import partial
from itertools import count

from tunegate.load.job import Job
from tunegate.load.prompts import fixed_pick
from tunegate.load.traffic.base import WARMUP_LENGTH, Request, Session, passages_for, prompt_of, ranged, surely_own
from tunegate.model.workloads import MAX_REQUESTS


class Drawn:
    def __init__(self, job: Job, draw: random.Random) -> None:
        self._workload = workload = job.workload
        self._draw, self._prompt = draw, partial(prompt_of, job)
        self._input_len, self._output_len = workload.input_len or WARMUP_LENGTH, workload.output_len or WARMUP_LENGTH
        self._requests = workload.num_prompts or MAX_REQUESTS
        self._groups = min(workload.prefix_groups, self._requests) if workload.prefix_len else 0
        longest = max(2 * self._input_len, workload.prefix_len)
        self._passages = passages_for(job, draw, longest, self._groups + workload.warmup + self._requests)
        # The groups' prefixes have the numbers before these.
        self._numbers = count(self._groups)

    def warmups(self) -> Iterator[Request]:
        while True:
            yield self._request()

    def sessions(self) -> Iterator[Session]:
        turns, groups = self._workload.turns or 1, self._group_order()
        for number, sent in enumerate(range(0, self._requests, turns)):
            requests = [self._request(next(groups, None), is_cached=number >= self._groups)]
            for _ in range(1, min(turns, self._requests - sent)):
                requests.append(self._request())
            yield Session(0, requests)

    def _group_order(self) -> Iterator[int]:
        """Each once in every round, in a new order: a fixed one is the worst case for a cache that evicts."""
        while self._groups:
            yield from self._draw.sample(range(self._groups), self._groups)

    def _request(self, group: int | None = None, *, is_cached: bool = False) -> Request:
        """Behind its group's prefix, if it has a group. That `is_cached` once an earlier request has had it."""
        workload, draw = self._workload, self._draw
        whole = own = ranged(self._input_len, workload.range_ratio, draw)
        passages = [self._passages.cut(next(self._numbers), own, draw.randrange, opens=group is None)]
        output_len = ranged(self._output_len, workload.range_ratio, draw)
        if group is not None:
            passages.insert(0, self._passages.cut(group, workload.prefix_len, fixed_pick(group)))
            whole += workload.prefix_len
        new_share = own / whole if is_cached else 1
        return Request(partial(self._prompt, passages), whole, output_len, new_share, surely_own(own))
