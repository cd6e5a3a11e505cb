"""Whether a trace's requests fit the server's context, asked before any is sent."""

from contextlib import suppress

import httpx

from tunegate.errors import InputError
from tunegate.load.job import Job


def refuse_too_long(job: Job, client: httpx.Client) -> None:
    """A server that does not tell its context length is taken at its word: what it refuses makes the run invalid."""
    if not job.content.rows or not (limit := _context_length(job, client)):
        return
    lengths = [row.input_len + row.output_len for row in job.content.rows]
    if too_long := sum(length > limit for length in lengths):
        raise InputError(
            f"{too_long:,} of the trace's {len(lengths):,} requests are too long for the server's context of "
            f"{limit:,} tokens: the longest needs {max(lengths):,}. Give the server more, or leave them out with "
            f"--max-context {limit} (max_context in a case)"
        )


def _context_length(job: Job, client: httpx.Client) -> int | None:
    with suppress(httpx.HTTPError, ValueError, LookupError, TypeError, AttributeError, OverflowError):
        models = client.get(f"{job.api_root}/models").json()["data"]
        model = next((entry for entry in models if entry.get("id") == job.model), models[0])
        if model.get("owned_by") == "llamacpp":
            return int(client.get("/props").json()["default_generation_settings"]["n_ctx"])
        return int(model["max_model_len"])
    return None
