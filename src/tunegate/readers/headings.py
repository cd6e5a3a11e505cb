"""What the heading of a column says about its job."""

import re

from tunegate.model.metrics import HIGHER_IS_BETTER, LOAD_FIGURES, SERVER_FIGURES
from tunegate.readers.tables import without_unit

_BARE_RATE = re.compile(r"((req|requests)_)?(rate|qps|rps)")
_PACE = re.compile(r"((target|offered|fixed|arrival|req|requests?)_)?(rate|qps|rps)")
_WORKLOAD = re.compile(
    r"(max_)?concurrency|conc|users|burstiness|num_prompts|isl|osl|test|workload|scenario"
    r"|(random_)?(input|output|prompt|gen|completion)_(len|length|tokens)|n_(prompt|gen|depth)"
    rf"|model(_id|_filename)?|dataset(_name)?|{_PACE.pattern}"
)
_SUBJECT = re.compile(
    r"bench(mark)?|name|metric|case|arm|backend|engine|[tdep]p|batch(_size)?|dtype|label|size|params|model_\w+"
)
# The number or the time of a launch. An index that pandas saved has no heading.
_REPEAT = re.compile(
    r"(run|rep|repeat|repetition|trial|launch|iteration|attempt)(_(number|id))?|#|seed|date|(test_)?time|timestamp|"
)
# What benchmark clients measure, under their own names for it.
_MEASURED = re.compile(
    r"((mean|median|avg|std|p[\d.]+)_)?(ttft|tpot|itl|e2el|e2e_latency|latency)(_ms)?|(avg|stddev)_(ns|ts)|std|stddev"
    r"|((input|total)_)?throughput|total_(input|output)_(\w+_)?tokens(_retokenized)?|spec_decode_\w+"
    r"|rtfx|valid|max_output_tokens_per_s|max_concurrent_requests|"
    + "|".join((*HIGHER_IS_BETTER, *LOAD_FIGURES, *SERVER_FIGURES))
)
_SOUNDS_MEASURED = re.compile(
    r"(.*_)?(ms|ns|ts|throughput|goodput|duration|date|time|timestamp|ttft|tpot|itl|e2el|latency|notes?|comments?)"
    r"|(std|stddev|total|mean|median|avg|accept)(_.*)?"
)


def _is(kind: re.Pattern[str], heading: str) -> bool:
    return bool(kind.fullmatch(re.sub(r"[ -]+", "_", without_unit(heading))))


def names_a_pace(heading: str) -> bool:
    return _is(_PACE, heading)


def may_be_a_measured_rate(heading: str) -> bool:
    return _is(_BARE_RATE, heading)


def names_a_workload(heading: str) -> bool:
    return _is(_WORKLOAD, heading)


def names_the_work(heading: str) -> bool:
    return _is(_WORKLOAD, heading) or _is(_SUBJECT, heading)


def varies_between_repeats(heading: str) -> bool:
    return _is(_REPEAT, heading) or _is(_MEASURED, heading)


def may_label_a_row(heading: str) -> bool:
    return names_the_work(heading) or not (varies_between_repeats(heading) or _is(_SOUNDS_MEASURED, heading))
