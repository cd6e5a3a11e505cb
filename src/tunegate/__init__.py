"""Proves that an inference engine's tuned defaults still pay off."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tunegate.errors import TunegateError
    from tunegate.model.cases import Arm, Case, Cost, Hardware, Knob, Process, Task
    from tunegate.model.workloads import Workload
    from tunegate.stats.verdicts import Comparison, compare

__version__ = "0.1.0"
__all__ = [
    "Arm",
    "Case",
    "Comparison",
    "Cost",
    "Hardware",
    "Knob",
    "Process",
    "Task",
    "TunegateError",
    "Workload",
    "compare",
]

_HOMES = {"TunegateError": "errors", "Comparison": "stats.verdicts", "compare": "stats.verdicts"}


def __getattr__(name: str) -> object:
    # Late, because the pytest plugin imports this package in every session of whoever installs it.
    if name not in __all__:
        raise AttributeError(f"module 'tunegate' has no attribute {name!r}")
    return getattr(import_module(f"tunegate.{_HOMES.get(name, 'model.cases')}"), name)
