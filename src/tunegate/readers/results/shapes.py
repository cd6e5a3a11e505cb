"""Whether two results, or a result and a workload, are the same work."""

import math
import re
from pathlib import PurePosixPath
from typing import Any

from tunegate.errors import InputError
from tunegate.model.workloads import Workload

_SNAPSHOT = re.compile(r"models--(?:[^/]+?--)?([^/]+)/snapshots/([^/]+)$")
_ANY_MODELS_FOLDER = re.compile(r"hf|main|latest|final|merged|weights|model(\.\w+)?|checkpoint")
_NUMBERED = re.compile(r"(checkpoint[-_]|v)?\d+")


def shape_of(workload: Workload) -> dict[str, Any]:
    if workload.uses_cache or workload.duration or workload.capacity:
        raise InputError(
            "A result does not show which prefixes its prompts shared or how its length was set, "
            "so it can stand only for a workload of so many drawn prompts."
        )
    return {
        "num_prompts": workload.num_prompts,
        "mean_input_len": workload.input_len,
        "mean_output_len": workload.output_len,
        "max_concurrency": workload.max_concurrency,
        "request_rate": workload.request_rate,
        "burstiness": workload.burstiness if workload.request_rate else None,
    }


def shape_differences(first: dict[str, Any], second: dict[str, Any]) -> list[str]:
    differences = []
    for name in first:
        if _differ(name, first, second):
            differences.append(f"{name} {_shown(first[name])} against {_shown(second[name])}")
    return differences


def _shown(value: object) -> str:
    if value is None:
        return "none"
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _differ(name: str, first: dict[str, Any], second: dict[str, Any]) -> bool:
    one, other = first[name], second[name]
    if name == "model" and one and other:
        # Two copies of one model may differ.
        (model, copy), (other_model, other_copy) = _name_and_copy(one), _name_and_copy(other)
        return model != other_model or bool(copy and other_copy and copy != other_copy)
    if name in ("model", "dataset", "stated_lengths"):
        # Printed blocks name none of these.
        return bool(one and other and one != other)
    if name == "max_concurrency":
        # A limit that the prompts cannot reach is no limit.
        prompts = first["num_prompts"]
        return bool(min(one or math.inf, prompts) != min(other or math.inf, prompts))
    if name == "burstiness":
        # A client that does not name it sends Poisson arrivals.
        return bool((one or 1) != (other or 1))
    if name.endswith("_len") and one and other:
        return not is_like_length(one, other)
    return bool(one != other)


def is_like_length(one: float, other: float) -> bool:
    """Clients' own tokenisers move a mean length by a token or two."""
    return abs(one - other) <= max(1, 0.02 * one)


def _name_and_copy(model: str) -> tuple[str, str]:
    """Of a name on the hub, a snapshot in its cache, or a folder: `/models/llama/v2/hf` is `hf` of `llama/v2`."""
    path = PurePosixPath(model.casefold())
    if snapshot := _SNAPSHOT.search(str(path)):
        return snapshot[1], snapshot[2]
    parts = path.parts
    end = len(parts)
    while end > 1 and _ANY_MODELS_FOLDER.fullmatch(parts[end - 1]):
        end -= 1
    start = end - 1
    while start > 0 and _NUMBERED.fullmatch(parts[start]):
        start -= 1
    return "/".join(parts[start:end]), "/".join(parts[end:])
