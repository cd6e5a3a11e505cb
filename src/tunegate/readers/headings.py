"""What the heading of a column says about its job. Each pattern is a kind of column, for `is_of`."""

import re
from functools import lru_cache

from tunegate.model.metrics import HIGHER_IS_BETTER, LOAD_FIGURES, SERVER_FIGURES
from tunegate.readers.tables import without_unit

PACE = r"((target|offered|fixed|arrival|req|requests?)_)?(rate|qps|rps)"
# It may have been measured, and not set.
BARE_RATE = r"((req|requests)_)?(rate|qps|rps)"
WORKLOAD = (
    rf"{PACE}|(max_)?concurrency|conc|users|burstiness|num_prompts|isl|osl|test|workload|scenario"
    r"|(random_)?(input|output|prompt|gen|completion)_(len|length|tokens)|n_(prompt|gen|depth)"
    r"|model(_id|_filename)?|dataset(_name)?"
)
# The workload, or what ran it.
WORK = (
    rf"{WORKLOAD}|bench(mark)?|name|metric|case|arm|backend|engine|[tdep]p|batch(_size)?|dtype|label|size|params"
    r"|model_\w+"
)
# The number or the time of a launch, or what clients measure. An index that pandas saved has no heading.
PER_LAUNCH = (
    r"(run|rep|repeat|repetition|trial|launch|iteration|attempt)(_(number|id))?|#|seed|date|(test_)?time|timestamp|"
    r"|((mean|median|avg|std|p[\d.]+)_)?(ttft|tpot|itl|e2el|e2e_latency|latency)(_ms)?|(avg|stddev)_(ns|ts)|std|stddev"
    r"|((input|total)_)?throughput|total_(input|output)_(\w+_)?tokens(_retokenized)?|spec_decode_\w+"
    r"|rtfx|valid|max_output_tokens_per_s|max_concurrent_requests|"
    + "|".join((*HIGHER_IS_BETTER, *LOAD_FIGURES, *SERVER_FIGURES))
)
SOUNDS_MEASURED = (
    r"(.*_)?(ms|ns|ts|throughput|goodput|duration|date|time|timestamp|ttft|tpot|itl|e2el|latency|notes?|comments?)"
    rf"|(std|stddev|total|mean|median|avg|accept)(_.*)?|{PER_LAUNCH}"
)


@lru_cache(maxsize=4096)
def is_of(kind: str, heading: str) -> bool:
    return bool(re.fullmatch(kind, re.sub(r"[ -]+", "_", without_unit(heading))))
