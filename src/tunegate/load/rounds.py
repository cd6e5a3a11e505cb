"""One measurement from the rounds of a launch."""

from collections.abc import Sequence
from itertools import chain
from statistics import fmean

from msgspec.structs import replace

from tunegate.model.metrics import is_throughput
from tunegate.model.records import Measurement


def combined(rounds: Sequence[Measurement]) -> Measurement:
    """Counts and durations are those of one round, so that a launch's work does not depend on its rounds."""
    if len(rounds) == 1:
        return rounds[0]
    names = dict.fromkeys(name for each in rounds for name in each.metrics)
    return replace(
        rounds[0],
        metrics={name: _figure(name, [each for each in rounds if name in each.metrics]) for name in names},
        rounds=[each.metrics for each in rounds],
        problems=[f"in round {n}, {problem}" for n, each in enumerate(rounds, 1) for problem in each.problems],
        warnings=next((each.warnings for each in rounds if each.warnings), []),
        ttft_ms=list(chain.from_iterable(each.ttft_ms for each in rounds)),
        tpot_ms=list(chain.from_iterable(each.tpot_ms for each in rounds)),
        e2el_ms=list(chain.from_iterable(each.e2el_ms for each in rounds)),
    )


def _figure(name: str, rounds: Sequence[Measurement]) -> float:
    """Means, and not medians, which would hide a loss that only some rounds have."""
    values = [each.metrics[name] for each in rounds]
    if name in ("total_input_tokens", "std_input_len"):
        return values[0]  # later rounds may put a few words before a file's prompts
    if len(set(values)) == 1 or name.rpartition(".")[2].startswith(("peak_", "max_")):
        return max(values)
    if is_throughput(name) or name == "request_goodput":
        return fmean(values, [each.metrics["duration"] for each in rounds])
    return fmean(values)
