"""`tunegate bench`: load a running server."""

import math
import secrets
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer
from typer import Option

from tunegate.cli.output import JsonFlag, print_json, print_measurement
from tunegate.cli.prompts import PromptKind, TextFile, with_prompts
from tunegate.cli.target import Target
from tunegate.errors import InputError, InvalidError
from tunegate.load import runner
from tunegate.load.job import Job
from tunegate.model.cases import Workload
from tunegate.model.records import Measurement


class Endpoint(StrEnum):
    COMPLETIONS = "completions"
    CHAT = "chat"


def command(
    url: Annotated[str, Option(help="The server, such as http://127.0.0.1:8000, or its endpoint.")],
    num_prompts: Annotated[int, Option(min=1)],
    output_len: Annotated[int, Option(min=1, help="Tokens to generate for each request.")],
    input_len: Annotated[int | None, Option(min=1, help="Tokens in each prompt.")] = None,
    model: Annotated[str | None, Option(help="Default: the first that the server lists.")] = None,
    max_concurrency: Annotated[int | None, Option(min=1, help="Default: no limit.")] = None,
    request_rate: Annotated[float, Option(help="Poisson arrivals per second.")] = math.inf,
    warmup: Annotated[int, Option(min=0, help="Untimed requests sent first.")] = 0,
    endpoint: Annotated[Endpoint | None, Option(help="Default: the one that the URL names, or completions.")] = None,
    api_key: Annotated[str | None, Option(envvar="OPENAI_API_KEY", show_envvar=True)] = None,
    header: Annotated[list[str] | None, Option("--header", "-H", help="'Name: value', for every request.")] = None,
    range_ratio: Annotated[float, Option(help="Draw lengths within this fraction of those given.")] = 0,
    prompts: Annotated[Path | None, Option(help='JSON Lines of {"prompt": ..., "output_len": N}.')] = None,
    text_prompts: Annotated[bool, Option("--text-prompts", help="Send words, not token ids.")] = False,
    goodput: Annotated[list[str] | None, Option(help="A limit in ms: ttft:200, tpot:50 or e2el:9000.")] = None,
    extra_body: Annotated[str, Option(help="A JSON object added to each request.")] = "{}",
    seed: Annotated[int | None, Option(help="Default: a new one, so that no cache knows the prompts.")] = None,
    timeout: Annotated[float, Option(min=0.1, help="Seconds without a token that fail a request.")] = 120,
    processes: Annotated[int | None, Option(min=1, help="Default: one for each 1024 streams.")] = None,
    prompt_kind: PromptKind = None,
    text_file: TextFile = None,
    as_json: JsonFlag = False,
) -> None:
    """Load an OpenAI-compatible server, and report throughput and latency."""
    if input_len is None and prompts is None:
        raise InputError("Give --input-len, or --prompts FILE.")
    if not 0 <= range_ratio < 1:
        raise InputError("--range-ratio must be at least 0 and below 1.")
    target = Target.parse(url, api_key, header or [])
    endpoint = endpoint or Endpoint(target.endpoint)
    limits = dict(map(_limit, goodput or []))
    workload = Workload(
        input_len=input_len or 32,
        output_len=output_len,
        num_prompts=num_prompts,
        max_concurrency=max_concurrency,
        request_rate=None if request_rate == math.inf else request_rate,
        warmup=warmup,
        seed=secrets.randbelow(10**9) if seed is None else seed,
    )
    workload = with_prompts(workload, prompt_kind, text_file)
    is_natural = workload.prompt_kind == "natural"
    if is_natural and (prompts or text_prompts or endpoint is Endpoint.CHAT):
        raise InputError("Natural prompts are sent as token ids: leave out --prompts, --text-prompts and --endpoint.")
    try:
        extra = _json_object(extra_body)
        model = model or target.first_model()
        job = Job(
            url=target.url,
            api_root=target.api_root,
            headers=target.headers,
            extra_body=extra,
            model=model,
            workload=workload,
            natural=target.tokenised(model, workload) if is_natural else None,
            endpoint="chat" if endpoint is Endpoint.CHAT else "completions",
            api_key=api_key,
            text_prompts=text_prompts,
            range_ratio=range_ratio,
            prompts_file=str(prompts) if prompts else None,
            stall_seconds=timeout,
        )
        found = runner.run(job, processes=processes, goodput=limits, progress=lambda n: _show(n, num_prompts))
    except InvalidError as error:
        found = Measurement(metrics={"completed": 0, "failed": num_prompts}, problems=[str(error)])
    if as_json:
        shape = {"model_id": model, "max_concurrency": max_concurrency, "request_rate": workload.request_rate}
        print_json({**found.summary(), **shape, "seed": workload.seed, "prompt_kind": workload.prompt_kind})
    else:
        print_measurement(found)
    raise typer.Exit(3 if found.problems else 0)


def _show(completed: int, total: int) -> None:
    if sys.stderr.isatty():
        print(f"\x1b[K{completed}/{total}", end="\r", file=sys.stderr, flush=True)


def _limit(text: str) -> tuple[str, float]:
    name, _, value = text.partition(":")
    if name not in ("ttft", "tpot", "e2el") or not value.replace(".", "", 1).isdecimal():
        raise InputError(f"--goodput takes ttft:MS, tpot:MS or e2el:MS, not {text!r}.")
    return name, float(value)


def _json_object(text: str) -> dict[str, Any]:
    try:
        return msgspec.json.decode(text, type=dict[str, Any])
    except msgspec.DecodeError as error:
        raise InputError(f"--extra-body must be a JSON object: {error}.") from error
