"""What `--vary` describes: a grid of an engine's settings, and a grid of loads."""

import math
import re
import shlex
from dataclasses import fields
from decimal import Decimal

from tunegate.cli.launching import assignment
from tunegate.cli.traffic import Fields, field_in, small_workload_of
from tunegate.errors import InputError
from tunegate.model.fields import require
from tunegate.model.workloads import ONE_WORKLOAD, Workload
from tunegate.studies.grid import OFF, ON, Grid

MAX_COMBINATIONS = 256
_MAX_LOADS = 32
# A range without a step gets at most so many, and goes by factors if its ends are far apart.
_STEPS, _FAR_APART = 16, 8
# So that the last requests, which run in a smaller batch, are few.
_WAVES = 4
# What people call a workload's fields.
_FIELDS = {entry.name: entry.name for entry in fields(Workload)} | {
    **{"concurrency": "max_concurrency", "rate": "request_rate", "qps": "request_rate"},
    **{"prompts": "prompts_file", "header": "headers"},
}
_RANGE = re.compile(r"(-?\d{1,15}(?:\.\d{1,9})?) ?\.\. ?(-?\d{1,15}(?:\.\d{1,9})?)(?::(\d{1,15}(?:\.\d{1,9})?))?")
_PIECE = re.compile(r"""\\,|"(?:[^"\\]|\\.)*"|'[^']*'|.""", re.DOTALL)
_QUOTED = re.compile(r"""\A(["'])((?:(?!\1).)*)\1\Z""", re.DOTALL)


def grids_of(vary: list[str]) -> tuple[Grid, Grid]:
    """Of the engine, and of the load."""
    knobs: dict[str, list[str]] = {}
    axes: dict[str, list[str]] = {}
    switches = []
    for text in vary:
        if re.fullmatch(r"--?[A-Za-z][\w.-]*", text):
            switches.append(text)
            name, listed = text, f"{OFF},{ON}"
        else:
            name, listed = assignment(text, "--vary")
        require(name != "window", "To vary a trace's window, vary window_start or window_end.")
        field = _FIELDS.get(name.replace("-", "_"))
        name, grid = (field, axes) if field else (name, knobs)
        values = [value for item in split_values(listed) for value in _expanded(item)]
        if name in grid or not all(values) or len(set(values)) < len(values):
            raise InputError(f"--vary {shlex.quote(name)} repeats a name or a value, or has an empty one.")
        require(
            not re.fullmatch(r"\d+-\d+", listed),
            f"--vary {name} has one value. A range is {listed.replace('-', '..')}.",
        )
        grid[name] = values
    return Grid(knobs, switches), Grid(axes)


def workloads_over(loads: Grid, traffic: Fields, warmup: int | None) -> dict[str, Workload]:
    """One for each combination, in their order."""
    require(loads.size <= _MAX_LOADS, f"A sweep takes up to {_MAX_LOADS} loads, not {loads.size}.")
    for field in loads.knobs:
        is_given = traffic.get(field) not in (None, {}, getattr(Workload, field, None))
        require(not is_given, f"{field} is varied, so leave out its own option.")
    workloads = {}
    for number in range(loads.size):
        combination = loads.combination(number)
        given = traffic | {name: field_in(name, text) for name, text in combination.items()}
        if "text_file" in combination:
            given["prompt_kind"] = "natural"
        if "max_concurrency" in combination:
            given["num_prompts"] = _enough_prompts(given)
        name = "+".join(f"{field}={_label(loads, field, text)}" for field, text in combination.items())
        own_warmup = given.pop("warmup", warmup)
        workloads[name or ONE_WORKLOAD] = small_workload_of(given, own_warmup)
    return workloads


def _enough_prompts(given: Fields) -> int | None:
    """With fewer requests than streams, the load would not be the one that its name says."""
    one_wave: int = (given["max_concurrency"] or 1) * (given["turns"] or 1)
    if given["num_prompts"]:
        return max(int(given["num_prompts"]), one_wave)
    if given["prompts_file"] or given["trace"] or given["duration"]:
        return None
    return _WAVES * one_wave


def _label(loads: Grid, field: str, text: str) -> str:
    """A header may be a secret, and other text may not suit a name. Those go by their place in the list."""
    if field != "headers" and all(re.fullmatch(r"[\w.-]{1,40}", value, re.ASCII) for value in loads.knobs[field]):
        return text
    return f"no.{loads.knobs[field].index(text) + 1}"


def _expanded(item: str) -> list[str]:
    """The values of LOW..HIGH or LOW..HIGH:STEP. Anything else is one value."""
    if not (found := _RANGE.fullmatch(item)):
        return [item]
    low, high = Decimal(found[1]), Decimal(found[2])
    require(low < high and Decimal(found[3] or 1) > 0, f"The range {item} must rise, by a step above 0.")
    is_whole = "." not in found[1] + found[2]
    if not found[3] and is_whole and high - low > _STEPS and 0 < _FAR_APART * low <= high:
        # Engines like powers of two, and the sizes half way between them.
        sizes = {int(2**power * factor) for power in range(int(high).bit_length()) for factor in (1, 1.5)}
        return list(map(str, sorted({int(low), int(high), *(size for size in sizes if low < size < high)})))
    step = Decimal(found[3]) if found[3] else _round_step(high - low, is_whole)
    count = int((high - low) / step) + 1
    require(count <= MAX_COMBINATIONS, f"The range {item} has over {MAX_COMBINATIONS} values. Give it a larger step.")
    values = [low + number * step for number in range(count)]
    return [f"{value:f}" for value in dict.fromkeys(values if found[3] else [*values, high])]


def _round_step(width: Decimal, is_whole: bool) -> Decimal:
    if is_whole:
        return Decimal(2 ** max(0, math.ceil(math.log2(width / _STEPS))))
    unit = Decimal(10) ** (width / _STEPS).adjusted()
    return next(unit * factor for factor in (1, 2, 5, 10) if _STEPS * unit * factor >= width).normalize()


def split_values(listed: str) -> list[str]:
    """At each comma that is not within brackets or quotes, or after a backslash."""
    values, depth = [""], 0
    for piece in _PIECE.findall(listed):
        depth += (piece in "[{(") - (piece in ")}]")
        if piece == "," and not depth:
            values.append("")
        else:
            values[-1] += "," if piece == "\\," else piece
    if depth:
        raise InputError(f"The brackets in {listed} do not match. Put a value that holds a lone one in quotes.")
    return [_QUOTED.sub(r"\2", value.strip()) for value in values]
