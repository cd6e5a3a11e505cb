"""`tunegate bench`: load a running server."""

import secrets
import sys
from typing import Annotated

import typer
from typer import Option

from tunegate.cli.output import JsonFlag, print_json, print_measurement
from tunegate.cli.target import Target
from tunegate.cli.traffic import Fields, with_traffic, workload_of
from tunegate.errors import InvalidError
from tunegate.load import runner
from tunegate.load.job import Job
from tunegate.readers.workloads import content_of

_CAPACITY_KEYS = ("max_request_rate", "max_request_rate_low", "max_request_rate_high")


@with_traffic
def command(
    url: Annotated[str, Option(help="The server, such as http://127.0.0.1:8000, or its endpoint.")],
    traffic: Fields,
    model: Annotated[str | None, Option(help="Default: the first that the server lists.")] = None,
    warmup: Annotated[int, Option(min=0, help="Untimed requests sent first.")] = 0,
    api_key: Annotated[str | None, Option(envvar="OPENAI_API_KEY", show_envvar=True)] = None,
    seed: Annotated[int | None, Option(help="Default: a new one, so that no cache knows the prompts.")] = None,
    timeout: Annotated[float, Option(min=0.1, help="Seconds without a token that fail a request.")] = 120,
    processes: Annotated[int | None, Option(min=1, help="Default: one for each 1024 streams.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Load an OpenAI-compatible server, and report throughput and latency."""
    target = Target.parse(url, api_key, traffic["headers"])
    if traffic["endpoint"] == "auto":
        traffic["endpoint"] = target.endpoint
    workload = workload_of(traffic, warmup=warmup, seed=secrets.randbelow(10**9) if seed is None else seed)
    content = content_of(workload)
    requests = content.requests or workload.num_prompts
    total = f"/{requests}" if requests else ""
    try:
        model = model or target.first_model()
        job = Job(
            url=target.url,
            api_root=target.api_root,
            model=model,
            workload=workload,
            content=content,
            natural=target.tokenised(model, workload) if workload.prompt_kind == "natural" else None,
            api_key=api_key,
            stall_seconds=timeout,
        )
        if workload.trace:
            target.refuse_too_long(job)
        found = runner.run(job, processes=processes, progress=lambda completed: _show(f"{completed}{total}"))
    except InvalidError as error:
        found = runner.failure(requests, str(error))
    if as_json:
        absent: dict[str, object] = {**dict.fromkeys(_CAPACITY_KEYS), "trials": []} if workload.capacity else {}
        shape = {name: getattr(workload, name) for name in ("max_concurrency", "request_rate", "seed", "prompt_kind")}
        print_json({**absent, **found.summary(), "model_id": model, **shape})
    else:
        print_measurement(found)
    raise typer.Exit(3 if found.problems else 0)


def _show(progress: str) -> None:
    if sys.stderr.isatty():
        print(f"\x1b[K{progress}", end="\r", file=sys.stderr, flush=True)
