"""Lines that one arm logs in every launch, and the other in none."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import islice
from pathlib import Path

from tunegate.errors import InputError
from tunegate.model.records import Launch
from tunegate.readers.logs import log_lines

_MAX_LINES, _MAX_LAUNCHES, _WIDTH = 50_000, 6, 200
_MASKS = [
    # Dates and times, process prefixes, and the place in the source.
    (re.compile(r"\[\d{4}-\d\d-\d\d [\w:., -]*\]"), ""),
    (re.compile(r"\(\w+ pid=\d+\)|\[[\w./]+:\d+\]|\[?\d+[-:.]\d+[-:.]\d[\d:.,T -]*\]?|\b\d\d-\d\d \d\d:[\d:]+"), ""),
    (re.compile(r"(?<![\w/])/(?:tmp|dev/shm|var/tmp)/\S+"), "/#"),
    # Ids, and whatever else mixes digits with letters at length.
    (re.compile(r"\b(?:tunegate|cmpl|chatcmpl|GPU)-[\w-]+|\b0x[0-9a-f]+|\b(?=[A-Za-z]*\d)[A-Za-z0-9]{16,}"), "#"),
    (re.compile(r"\b(?=[a-f]*\d)[0-9a-f]{6,}\b|(?<![A-Za-z_\d])-?\d+(?:[.,]\d+)*(?:e[+-]?\d+)?"), "#"),
    (re.compile(r"#(?:[\s,:.-]*#)+"), "#"),
    (re.compile(r"\s+"), " "),
]
# Each says where time went, in words that depend on the moment. Settings have their own comparison.
_PASSING = re.compile(r"it/s|s/it|\d%\||server_args=|non-default args|HTTP/1\.|done request|GET /")
_PREFIX = re.compile(
    r"(?:\[[^\]]*\]:?|\([^)]*\):?|#|[DIWE]|(?:DEBUG|INFO|WARN|WARNING|ERROR):?|[-|]"
    r"|(?P<name>(?:(?:srv|slot|que|res|cmn) )?[\w./()~]+:)) "
)
_STANDS_ALONE = re.compile(r"\w ?=|[A-Za-z]\S* \S+ \S")
_TROUBLE = re.compile(r"warn|error|fall(ing)? ?back|disabl|not (available|supported|found)|\b[WE]\b", re.IGNORECASE)
_CHOICE = re.compile(r"using|backend|enabl|kernel|attention|graph|compil", re.IGNORECASE)


def masked(line: str) -> str:
    line = line[: 2 * _WIDTH]
    for pattern, mask in _MASKS:
        line = pattern.sub(mask, line)
    return line.strip()[:_WIDTH]


def message(line: str) -> str:
    """A masked line without its level, its rank or the function that logs it, and without spaces."""
    while prefix := _PREFIX.match(line):
        rest = line[prefix.end() :]
        # In "flash attention: off", what stands before the colon is the message.
        if prefix["name"] and not _STANDS_ALONE.search(rest):
            break
        line = rest
    return line.replace(" ", "")


def only_in(folder: Path, ours: Sequence[Launch], theirs: Sequence[Launch]) -> list[str]:
    """Troubles come first, and then choices. Empty if a log is gone."""
    our_logs = [_lines(folder, launch) for launch in ours[:_MAX_LAUNCHES]]
    their_logs = [_lines(folder, launch) for launch in theirs[:_MAX_LAUNCHES]]
    if not all([*our_logs, *their_logs]):
        return []
    always = set(our_logs[0]).intersection(*our_logs)
    said = {message(line) for line in set().union(*their_logs)}
    in_order = dict.fromkeys(line for line in our_logs[0] if line in always and message(line) not in said)
    return sorted(in_order, key=lambda line: (not _TROUBLE.search(line), not _CHOICE.search(line)))


def _lines(folder: Path, launch: Launch) -> list[str]:
    lines: list[str] = []
    try:
        for name in launch.logs:
            path = folder / Path(name).name
            lines += _read(path, path.stat().st_mtime_ns)
    except (OSError, InputError):
        return []
    return lines


@lru_cache(maxsize=4 * _MAX_LAUNCHES)
def _read(path: Path, written: int) -> tuple[str, ...]:
    lines = (masked(line) for line in islice(log_lines(path), _MAX_LINES) if not _PASSING.search(line[:2000]))
    return tuple(dict.fromkeys(filter(None, lines)))
