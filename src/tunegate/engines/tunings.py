"""What installed packages declare about particular tunings, by entry point."""

from functools import cache
from importlib.metadata import entry_points
from pathlib import Path


@cache
def sglang_plugins() -> dict[str, Path]:
    """By tuning, the file of an SGLang plugin with a `register` function."""
    return {entry.name: entry.load() for entry in entry_points(group="tunegate.sglang_tunings")}


@cache
def vllm_step_thresholds() -> dict[str, str]:
    """By metric, a setting in tokens. The metric is the share of steps that have no more tokens than that."""
    return {entry.name: entry.load() for entry in entry_points(group="tunegate.vllm_step_thresholds")}
