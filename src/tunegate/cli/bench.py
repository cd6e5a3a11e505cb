"""`tunegate bench`: load a running server."""

import secrets
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Annotated

import typer
from typer import Option

from tunegate.cli.forms import time_option
from tunegate.cli.output import JsonFlag, print_json, print_measurement
from tunegate.cli.target import Target
from tunegate.cli.traffic import Fields, with_traffic, workload_of
from tunegate.errors import InvalidError
from tunegate.load import runner
from tunegate.load.job import Job
from tunegate.model.fields import require
from tunegate.model.quantities import spoken_time
from tunegate.readers.workloads import content_of
from tunegate.report.progress import Progress

_CAPACITY_KEYS = ("max_request_rate", "max_request_rate_low", "max_request_rate_high")


@with_traffic
def command(
    url: Annotated[str, Option(help="The server, such as http://127.0.0.1:8000, or its endpoint.")],
    traffic: Fields,
    model: Annotated[str | None, Option(help="Default: the first that the server lists.")] = None,
    warmup: Annotated[int, Option(min=0, help="Untimed requests sent first.")] = 0,
    api_key: Annotated[str | None, Option(envvar="OPENAI_API_KEY", help="Sent as a bearer token.")] = None,
    seed: Annotated[int | None, Option(help="Default: a new one, so that no cache knows the prompts.")] = None,
    timeout: Annotated[float, time_option("s", "A request fails after so long without a token.")] = 120,
    processes: Annotated[int | None, Option(min=1, help="Default: one for each 1024 streams.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Load an OpenAI-compatible server, and report throughput and latency."""
    require(timeout >= 0.1, "--timeout must be at least 0.1 s.")
    target = Target.parse(url, api_key, traffic["headers"])
    if traffic["endpoint"] == "auto":
        traffic["endpoint"] = target.endpoint
    workload = workload_of(traffic, warmup=warmup, seed=secrets.randbelow(10**9) if seed is None else seed)
    content = content_of(workload)
    requests = content.requests or workload.num_prompts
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
        with _progress(None if workload.capacity or workload.duration else requests, workload.duration) as show:
            measurement = runner.run(job, processes=processes, progress=show)
    except InvalidError as error:
        measurement = runner.failure(requests, str(error))
    if as_json:
        absent: dict[str, object] = {**dict.fromkeys(_CAPACITY_KEYS), "trials": []} if workload.capacity else {}
        shape = {name: getattr(workload, name) for name in ("max_concurrency", "request_rate", "seed", "prompt_kind")}
        print_json({**absent, **measurement.summary(), "model_id": model, **shape})
    else:
        print_measurement(measurement)
    raise typer.Exit(3 if measurement.problems else 0)


@contextmanager
def _progress(requests: int | None, duration: float | None) -> Iterator[Callable[[int], None]]:
    """On a terminal only, since a script may read both streams."""
    if not sys.stderr.isatty():
        yield lambda completed: None
        return
    started = time.monotonic()

    def show(completed: int) -> None:
        elapsed, detail = time.monotonic() - started, f"{completed} requests"
        if requests and completed:
            detail = f"{completed}/{requests}, about {spoken_time(elapsed * (requests / completed - 1))} left"
        elif duration:
            detail += f", about {spoken_time(duration - elapsed)} left"
        progress("load", detail)

    with closing(Progress(sys.stderr)) as progress:
        yield show
