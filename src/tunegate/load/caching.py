"""The prefix cache as a measurement: the hits that the server counts, beside those that the traffic allows."""

from collections.abc import Sequence

from tunegate.load.job import Job, Timing
from tunegate.load.prompts import UNIQUE_WITHIN

_REMEDY = "Flush it, or change the prompts"


def metrics(job: Job, timings: Sequence[Timing]) -> dict[str, float]:
    rates = {}
    if read := sum(timing.input_tokens or 0 for timing in timings):
        if _is_counted(job, timings):
            rates["prefix_hit_rate"] = sum(timing.cached_tokens or 0 for timing in timings) / read
        rates["allowed_prefix_hit_rate"] = sum(map(_allowed, timings)) / read
    return rates


def _is_counted(job: Job, timings: Sequence[Timing]) -> bool:
    """Engines leave the count out where it is 0, so one reply with a count shows that the others had no hit."""
    return job.counts_cache or any(timing.cached_tokens is not None for timing in timings)


def _allowed(timing: Timing) -> float:
    """With a cache that forgets nothing. What the server adds, such as a chat template, is shared by all."""
    read = timing.input_tokens or 0
    return max(0, read - timing.new_share * (timing.asked_input or read))


def _hit_its_own_tokens(timing: Timing) -> bool:
    return (timing.cached_tokens or 0) > max(0, (timing.input_tokens or 0) - timing.own_tokens)


def problems(timings: Sequence[Timing]) -> list[str]:
    """Hits that the traffic cannot explain: in one request, or else in all together."""
    counted = [timing for timing in timings if timing.input_tokens]
    if beyond := list(filter(_hit_its_own_tokens, counted)):
        example = f"{beyond[0].cached_tokens} of {beyond[0].input_tokens} tokens"
        return [f"{len(beyond)} of {len(timings)} requests hit the prefix cache, such as {example}. {_REMEDY}"]
    # Any one request of a group may be the one that misses, so a prefix that was there before shows only in the sum.
    if all(timing.asked_input for timing in counted):
        hits, allowed = sum(timing.cached_tokens or 0 for timing in counted), round(sum(map(_allowed, counted)))
        if hits > allowed + UNIQUE_WITHIN * len(counted):
            return [f"{hits:,} tokens hit the prefix cache, and the traffic explains only {allowed:,}. {_REMEDY}"]
    return []


def warnings(job: Job, timings: Sequence[Timing]) -> list[str]:
    shares_prefixes = any(timing.new_share < 0.5 for timing in timings)
    if shares_prefixes and not _is_counted(job, timings):
        return [
            "The prompts share prefixes, and the server counted no cached tokens, so the hit rate is unknown. "
            "vLLM needs --enable-prompt-tokens-details for that, and SGLang --enable-cache-report"
        ]
    return []
