"""Units as benchmarks write them."""

import re
from functools import lru_cache
from typing import NamedTuple

# For each quantity, the size of each spelling.
_QUANTITIES: dict[str, dict[str, float]] = {
    "seconds": {
        r"ns(ec)?|nanoseconds?": 1e-9,
        r"[u\u03bc]s(ec)?|microseconds?": 1e-6,
        r"ms(ec)?|milliseconds?": 1e-3,
        r"s|secs?|seconds?": 1,
        r"mins?|minutes?": 60,
        r"h|hours?": 3600,
    },
    "bytes": {r"b|bytes?": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12}
    | {"kib": 2**10, "mib": 2**20, "gib": 2**30, "tib": 2**40},
    "tokens": {r"t|toks?|tokens?": 1, r"k ?(toks?|tokens?)": 1000},
    "requests": {r"reqs?|requests?": 1},
    "operations": {r"ops?|it|iters?|iterations?": 1},
}
# Tools append a spread, a count of runs or further figures, which differ from night to night.
_REMARK = re.compile(r"(?<=\S)\s*([\t(\[,;\u00b1@]|\+/?-|\s\S*\d).*", re.DOTALL)


class Unit(NamedTuple):
    kind: str  # figures of one kind can be converted to each other
    size: float
    higher_is_better: bool | None


@lru_cache(maxsize=1024)
def unit_in(text: str) -> Unit:
    plain = _REMARK.sub("", text.strip()[:100]).casefold()
    above, _, below = plain.replace(" per ", "/").partition("/")
    (top, top_size), (bottom, bottom_size) = _quantity(above.strip()), _quantity(below.strip())
    higher_is_better = None
    if top == "seconds":
        higher_is_better = False
    elif top in ("tokens", "requests", "operations") and bottom == "seconds":
        higher_is_better = True
    return Unit(f"{top}/{bottom}" if bottom else top, top_size / bottom_size, higher_is_better)


def _quantity(word: str) -> tuple[str, float]:
    for name, sizes in _QUANTITIES.items():
        for spelling, size in sizes.items():
            if re.fullmatch(spelling, word):
                return name, size
    return word, 1
