"""Whether two results, or a result and a workload, are the same work."""

import math
import re
from pathlib import PurePosixPath
from typing import Any

from tunegate.errors import InputError
from tunegate.model.workloads import Workload

# Clients' own tokenisers move a mean length by a token or two.
_LENGTH_SLACK = 0.02
_SNAPSHOT = re.compile(r"models--(?:[^/]+?--)?([^/]+)/snapshots/[^/]+$")
_ANY_MODELS_FOLDER = re.compile(r"hf|main|latest|final|merged|weights|model(\.\w+)?|checkpoint([-_]\d+)?|v?\d+")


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
    differing = [name for name in first if _differ(name, first, second)]
    return [f"{name} {_shown(first[name])} against {_shown(second[name])}" for name in differing]


def _shown(value: object) -> str:
    if value is None:
        return "none"
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _differ(name: str, first: dict[str, Any], second: dict[str, Any]) -> bool:
    one, other = first[name], second[name]
    if name == "model":
        # Printed blocks name no model.
        return bool(one and other) and _model_name(one) != _model_name(other)
    if name == "dataset":
        return bool(one and other and one != other)
    if name == "max_concurrency":
        # A limit that the prompts cannot reach is no limit.
        prompts = first["num_prompts"]
        return bool(min(one or math.inf, prompts) != min(other or math.inf, prompts))
    if name == "burstiness":
        # A client that does not name it sends Poisson arrivals.
        return bool((one or 1) != (other or 1))
    if name.endswith("_len") and one and other:
        return bool(abs(one - other) > max(1, _LENGTH_SLACK * one))
    return bool(one != other)


def _model_name(model: str) -> str:
    """One model goes by its hub name, a folder, and a snapshot in the hub's cache."""
    path = PurePosixPath(model)
    snapshot = _SNAPSHOT.search(str(path))
    if snapshot:
        return snapshot[1].casefold()
    names = [name.casefold() for name in reversed(path.parts)]
    return next((name for name in names if not _ANY_MODELS_FOLDER.fullmatch(name)), model)
