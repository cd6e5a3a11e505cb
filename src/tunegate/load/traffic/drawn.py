"""Seeded prompts of given lengths, alone, behind shared prefixes, or as the turns of conversations."""

import random
from collections.abc import Iterator
from functools import partial
from itertools import count

from tunegate.load.job import Job
from tunegate.load.prompts import Passage, fixed_pick
from tunegate.load.traffic.base import WARMUP_LENGTH, Request, Session, passages_for, prompt_of, ranged, surely_own
from tunegate.model.workloads import MAX_REQUESTS


class Drawn:
    def __init__(self, job: Job, draw: random.Random) -> None:
        self._workload = workload = job.workload
        self._draw, self._prompt = draw, prompt_of(job)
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
            opening = self._behind_prefix(next(groups), number < self._groups) if self._groups else self._request()
            later = [self._request() for _ in range(1, min(turns, self._requests - sent))]
            yield Session(0, [opening, *later])

    def _group_order(self) -> Iterator[int]:
        """Each once in every round, in a new order: a fixed one is the worst case for a cache that evicts."""
        while True:
            yield from self._draw.sample(range(self._groups), self._groups)

    def _own_part(self, *, opens: bool) -> tuple[Passage, int, int]:
        ratio = self._workload.range_ratio
        length = ranged(self._input_len, ratio, self._draw)
        passage = self._passages.cut(next(self._numbers), length, self._draw.randrange, opens=opens)
        return passage, length, ranged(self._output_len, ratio, self._draw)

    def _request(self) -> Request:
        passage, length, output_len = self._own_part(opens=True)
        return Request(partial(self._prompt, [passage]), length, output_len, own_tokens=surely_own(length))

    def _behind_prefix(self, group: int, is_first: bool) -> Request:
        prefix = self._passages.cut(group, self._workload.prefix_len, fixed_pick(group))
        passage, length, output_len = self._own_part(opens=False)
        whole = self._workload.prefix_len + length
        prompt = partial(self._prompt, [prefix, passage])
        return Request(prompt, whole, output_len, 1 if is_first else length / whole, surely_own(length))
