"""Reads a trace of PyTorch's profiler as a stream, and keeps a few numbers for each event."""

import json
import math
import re
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from functools import lru_cache
from itertools import chain
from pathlib import Path

import msgspec

from tunegate.errors import InputError
from tunegate.readers.arrays import array_items
from tunegate.system.lines import text_pieces

MAX_BYTES = 4 * 2**30
_MAX_EVENT_LENGTH, _MAX_HEAD_LENGTH = 2**22, 2**24
_MAX_NAMES, _MAX_NAME_LENGTH, _MAX_LANES = 50_000, 4000, 4096
NO_LAUNCH = -1
UNKNOWN_PHASE = "all"


class Tier(IntEnum):
    """A moment goes to the first of these that is busy."""

    DEVICE = 0
    HOST = 1
    SPIN = 2


# In lower case. The last two of each tier are the names of 2021. Python's frames are left out.
_TIERS = {
    **dict.fromkeys(("kernel", "gpu_memcpy", "gpu_memset", "memcpy", "memset"), Tier.DEVICE),
    **dict.fromkeys(("cpu_op", "user_annotation", "cuda_runtime", "cuda_driver", "operator", "runtime"), Tier.HOST),
    "spin": Tier.SPIN,  # this and the category `phase` come from `perf.py`
}
_EVENTS = re.compile(r'\A\s*(?=\[)|"traceEvents"\s*:')
_SGLANG_STEP = re.compile(r"step\[(\w+)")
_SGLANG_SIZE = re.compile(r" (?:bs|toks)=(\d{1,9})")
_VLLM_STEP = re.compile(r"execute_(?:\d+_)?context_(\d+)\(\D*(\d{1,9}).*_generation_(\d+)\(\D*(\d{1,9})")
_COUNTER = re.compile(r"\b[a-z0-9]{32,}\b|(?<![A-Za-z\d])\d+")


class _Arguments(msgspec.Struct, frozen=True, gc=False):
    correlation: int = NO_LAUNCH
    library: str = ""


class _Event(msgspec.Struct, gc=False):
    ph: str = ""
    cat: str = ""
    name: str = ""
    pid: int | str = 0
    tid: int | str = 0
    ts: float = 0
    dur: float = 0
    args: _Arguments | None = None


@dataclass
class Lane:
    """The events of one thread or stream, in microseconds."""

    tier: Tier
    starts: "array[float]" = field(default_factory=lambda: array("d"))
    ends: "array[float]" = field(default_factory=lambda: array("d"))
    names: "array[int]" = field(default_factory=lambda: array("i"))  # places in `Trace.names`
    correlations: "array[int]" = field(default_factory=lambda: array("q"))  # a kernel shares one with its launch


@dataclass(frozen=True, order=True, slots=True)
class Step:
    start: float
    end: float
    phase: str
    tokens: int = 1  # where the step does not say
    is_work: bool = True  # false for a span that only says which phase it is


@dataclass
class Trace:
    path: Path
    lanes: dict[tuple[Tier, int | str, int | str], Lane] = field(default_factory=dict)
    names: dict[tuple[str, ...], int] = field(default_factory=dict)  # each after its library, if it has one
    kernel_names: set[int] = field(default_factory=set)  # the device's other events are copies
    steps: list[Step] = field(default_factory=list)


def read_trace(path: Path) -> Trace:
    trace, decoder = Trace(path), msgspec.json.Decoder(_Event, strict=False)
    number = 0
    try:
        for number, text in enumerate(_event_texts(path), 1):  # noqa: B007 - the errors name it
            if '"X"' in text and (event := decoder.decode(text)).ph == "X":
                _add(trace, event)
    except (json.JSONDecodeError, RecursionError) as error:
        cause = getattr(error, "msg", "it is nested too deeply")
        raise InputError(f"{path} is damaged or cut short after {number:,} events: {cause}.") from error
    except (msgspec.DecodeError, OverflowError) as error:
        raise InputError(f"{path}, event {number:,} cannot be read: {error}.") from error
    trace.steps = _outermost(trace.steps)
    return trace


def _event_texts(path: Path) -> Iterator[str]:
    pieces, head = text_pieces(path, max_bytes=MAX_BYTES, errors="replace"), ""
    for piece in pieces:
        searched, head = max(0, len(head) - 100), head + piece
        if "\0" in piece[:512] and not searched:
            raise InputError(f"{path} is not JSON. If it is an archive, unpack it first.")
        if start := _EVENTS.search(head, searched):
            return array_items(chain([head[start.end() :]], pieces), is_whole=False, max_item=_MAX_EVENT_LENGTH)
        if len(head) > _MAX_HEAD_LENGTH:
            break
    raise InputError(f"{path} is no trace of PyTorch's profiler: it has no traceEvents.")


def _add(trace: Trace, event: _Event) -> None:
    category, name, end = event.cat.lower(), event.name[:_MAX_NAME_LENGTH], event.ts + event.dur
    tier = _TIERS.get(category)
    if event.dur < 0 or not math.isfinite(end):
        return  # the profiler stopped before it ended
    if category == "phase":
        trace.steps.append(Step(event.ts, end, name, is_work=False))
    if tier is None:
        return
    if tier is Tier.HOST and (step := _as_a_step(name)):
        trace.steps.append(Step(event.ts, end, *step))
        return
    if category == "user_annotation":
        name = _COUNTER.sub("#", name)
    arguments = event.args or _Arguments()
    number = trace.names.setdefault((arguments.library, name) if arguments.library else (name,), len(trace.names))
    if category == "kernel":
        trace.kernel_names.add(number)
    if (key := (tier, event.pid, event.tid)) not in trace.lanes:
        trace.lanes[key] = Lane(tier)
    if number >= _MAX_NAMES or len(trace.lanes) > _MAX_LANES:
        raise InputError(f"{trace.path} is over the limit of {_MAX_NAMES:,} names or {_MAX_LANES:,} threads.")
    lane = trace.lanes[key]
    lane.starts.append(event.ts)
    lane.ends.append(end)
    lane.names.append(number)
    lane.correlations.append(arguments.correlation)


@lru_cache(maxsize=4096)
def _as_a_step(name: str) -> tuple[str, int] | None:
    """Its phase and its tokens, if the span is one of an engine's steps."""
    if step := _SGLANG_STEP.match(name):
        phase = "prefill" if "toks=" in name or step[1] in ("EXTEND", "SPLIT_PREFILL") else "decode"
        *_, tokens = "1", *_SGLANG_SIZE.findall(name)
        return "mixed" if step[1] == "MIXED" else phase, max(1, int(tokens))
    if step := _VLLM_STEP.match(name):
        return phase_with(prompts=step[1] != "0", replies=step[3] != "0"), max(1, int(step[2]) + int(step[4]))
    return (UNKNOWN_PHASE, 1) if name.startswith("ProfilerStep#") else None


def phase_with(*, prompts: bool, replies: bool) -> str:
    """By whether prompts are being read, and replies written."""
    if prompts:
        return "mixed" if replies else "prefill"
    return "decode"


def _outermost(steps: list[Step]) -> list[Step]:
    """An engine's own steps come before the profiler's, and a step may be marked twice."""
    marked = [step for step in steps if step.phase != UNKNOWN_PHASE] or steps
    kept: list[Step] = []
    for step in sorted(marked, key=lambda step: (step.start, -step.end)):
        if not kept or (step.start + step.end) / 2 >= kept[-1].end:
            kept.append(step)
    return kept
