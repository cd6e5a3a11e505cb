"""The options that describe a workload, for `bench`, `ab` and `sweep` alike."""

import inspect
import math
import re
from collections.abc import Callable
from contextlib import suppress
from enum import StrEnum
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import msgspec
from typer import Option

from tunegate.cli.forms import fraction_option, time_option
from tunegate.errors import InputError
from tunegate.model.fields import fits_a_header, require
from tunegate.model.metrics import higher_is_better
from tunegate.model.quantities import time_in
from tunegate.model.workloads import LIMITED_LATENCIES, Workload

_CAPACITY_REQUESTS = 1000
_HEADER = re.compile(r"([\w!#$%&'*+.^`|~-]+) *[:=](.*)", re.ASCII | re.DOTALL)
# For `ab` and `sweep`, where neither an option nor a file says otherwise.
_SMALL = {"input_len": 128, "output_len": 16, "num_prompts": 4}

# The fields of a Workload that the options give.
Fields = dict[str, Any]


class _Endpoint(StrEnum):
    COMPLETIONS = "completions"
    CHAT = "chat"


class _Kind(StrEnum):
    RANDOM = "random"
    NATURAL = "natural"


def _fields(
    input_len: Annotated[int | None, Option(min=1, help="Tokens in each prompt or turn, after any prefix.")] = None,
    output_len: Annotated[int | None, Option(min=1, help="Tokens to generate for each request.")] = None,
    num_prompts: Annotated[int | None, Option(min=1, help="Requests, and so turns. Default: all of a file.")] = None,
    duration: Annotated[
        float | None, time_option("s", "No request falls due after this. A bare number is seconds.")
    ] = None,
    max_concurrency: Annotated[int | None, Option(min=1, help="Requests or conversations. Default: no limit.")] = None,
    request_rate: Annotated[float, Option(help="Mean arrivals per second.")] = math.inf,
    burstiness: Annotated[float, Option(help="Of the arrivals. 1 is Poisson, and less is burstier.")] = 1,
    range_ratio: Annotated[float, fraction_option("Draw lengths within this share of those given.")] = 0,
    prompt_kind: Annotated[_Kind | None, Option(help="Default: random ids. Speculation needs natural text.")] = None,
    text_file: Annotated[Path | None, Option(help="Cut natural prompts from this text.")] = None,
    text_prompts: Annotated[bool, Option("--text-prompts", help="Send words, not token ids.")] = False,
    endpoint: Annotated[_Endpoint | None, Option(help="Default: chat for messages and turns.")] = None,
    prefix_len: Annotated[int, Option(min=0, help="Tokens that each prompt shares with its group.")] = 0,
    prefix_groups: Annotated[int, Option(min=1, help="Different prefixes.")] = 1,
    turns: Annotated[int | None, Option(min=1, help="In each conversation. Default: 1, or all of a file's.")] = None,
    think_time: Annotated[float, time_option("s", "Between a reply and the next turn. A bare number is seconds.")] = 0,
    prompts: Annotated[Path | None, Option(help="ShareGPT, or JSON Lines of prompts or OpenAI requests.")] = None,
    trace: Annotated[Path | None, Option(help="Replay a Mooncake or Azure trace.")] = None,
    speed: Annotated[float, Option(help="Replay the trace this many times as fast.")] = 1,
    window: Annotated[str, Option(help="START:END of the trace, as 600:660 or 10m:11m. Either may be empty.")] = "",
    max_context: Annotated[int | None, Option(help="Leave out a trace's requests that need more tokens.")] = None,
    goodput: Annotated[list[str] | None, Option(help="A limit in ms: ttft:200, tpot:50 or e2el:9000.")] = None,
    capacity: Annotated[bool, Option("--capacity", help="Find the highest rate at which 90% meet --goodput.")] = False,
    header: Annotated[list[str] | None, Option("--header", "-H", help="'Name: value', for every request.")] = None,
    extra_body: Annotated[str, Option(help="A JSON object added to each request.")] = "{}",
) -> Fields:
    if prompt_kind is _Kind.RANDOM and text_file:
        raise InputError("--text-file gives natural prompts, so it does not go with --prompt-kind random.")
    if capacity and not (num_prompts or prompts or trace):
        num_prompts = _CAPACITY_REQUESTS
    return {
        "input_len": input_len,
        "output_len": output_len,
        "num_prompts": num_prompts,
        "duration": duration,
        "max_concurrency": max_concurrency,
        "request_rate": None if request_rate == math.inf else request_rate,
        "burstiness": burstiness,
        "range_ratio": range_ratio,
        "prompt_kind": "natural" if prompt_kind is _Kind.NATURAL or text_file else "random",
        "text_file": text_file,
        "text_prompts": text_prompts,
        "endpoint": endpoint.value if endpoint else "auto",
        "prefix_len": prefix_len,
        "prefix_groups": prefix_groups,
        "turns": turns,
        "think_time": think_time,
        "prompts_file": prompts,
        "trace": trace,
        "speed": speed,
        **_window(window),
        "max_context": max_context,
        "goodput": dict(map(_limit, goodput or [])),
        "capacity": capacity,
        "headers": dict(map(_header, header or [])),
        "extra_body": _json_object(extra_body),
    }


def with_traffic(command: Callable[..., None]) -> Callable[..., None]:
    """Puts the options in the place of the command's parameter `traffic`, which gets their fields."""
    options = inspect.signature(_fields).parameters

    @wraps(command)
    def spliced(**given: Any) -> None:
        traffic = _fields(**{name: given.pop(name) for name in options})
        command(traffic=traffic, **given)

    parameters = []
    for parameter in inspect.signature(command).parameters.values():
        parameters += list(options.values()) if parameter.name == "traffic" else [parameter]
    signature = inspect.Signature([parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters])
    spliced.__signature__ = signature  # type: ignore[attr-defined]
    spliced.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return spliced


def workload_of(traffic: Fields, **more: Any) -> Workload:
    """Its errors name options, and not fields."""
    try:
        return Workload(**traffic, **more)
    except InputError as error:
        names = {name: f"--{name.replace('_', '-')}" for name in traffic}
        names |= {"prompts_file": "--prompts", "headers": "--header"}
        names |= {"window_start": "--window's start", "window_end": "--window's end"}
        raise InputError(re.sub(r"\w+", lambda word: names.get(word[0], word[0]), str(error))) from error


def small_workload_of(traffic: Fields, warmup: int) -> Workload:
    if traffic["prompts_file"] or traffic["trace"]:
        return workload_of(traffic, warmup=warmup)
    defaults = {name: value for name, value in _SMALL.items() if traffic[name] is None}
    if traffic["duration"]:
        defaults.pop("num_prompts", None)
    elif "num_prompts" in defaults:
        defaults["num_prompts"] *= traffic["turns"] or 1
    return workload_of(traffic | defaults, warmup=warmup)


def main_metric(workload: Workload, named: str | None = None) -> str:
    """The one that is named, or else what the workload is for."""
    if named:
        higher_is_better(named)
        require(workload.capacity or named != "max_request_rate", "max_request_rate needs --capacity.")
        require(workload.goodput or named != "request_goodput", "request_goodput needs --goodput.")
        return named
    return workload.main_metric


def _window(text: str) -> Fields:
    try:
        start, end = (text.replace(" ", "") or ":").split(":")
        return {"window_start": time_in("s", start or "0"), "window_end": time_in("s", end) if end else None}
    except ValueError as error:
        raise InputError(f"--window takes START:END in seconds, such as 600:660, not {text!r}.") from error


def _limit(text: str) -> tuple[str, float]:
    name, _, limit = text.lower().replace("=", ":").partition(":")
    with suppress(InputError):
        if name in LIMITED_LATENCIES:
            return name, time_in("ms", limit)
    raise InputError(f"--goodput takes ttft:MS, tpot:MS or e2el:MS, not {text!r}.")


def _header(text: str) -> tuple[str, str]:
    match = _HEADER.fullmatch(text.strip())
    if not match or not fits_a_header(match[2]):
        raise InputError("--header takes 'Name: value', in ASCII and on one line.")
    return match[1], match[2].strip()


def _json_object(text: str) -> dict[str, Any]:
    try:
        return msgspec.json.decode(text, type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"--extra-body must be a JSON object: {error}.") from error
