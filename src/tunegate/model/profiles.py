"""Where the time of two arms went, as a run stores it."""

from typing import Literal

from msgspec import Struct

from tunegate.model.versioned import Versioned

Kind = Literal["device", "host", "idle"]


class Part(Struct, kw_only=True, frozen=True):
    """Some of the time. `share` is by how much it grew, as a fraction of the control's whole time."""

    name: str
    phase: str = ""
    kind: Kind | None = None
    control_ms: float
    tuned_ms: float
    share: float
    low: float | None = None
    high: float | None = None
    replaces: list[str] = []  # what only the control ran in its place. Their time is in `control_ms`


class Stack(Struct, frozen=True, array_like=True):
    """One column of the flame graph."""

    names: list[str]  # the phase, the kind, the callers, and last what ran
    control_ms: float
    tuned_ms: float
    is_hotspot: bool


class TraceFacts(Struct, kw_only=True, frozen=True):
    file: str
    steps: int
    mean_step_ms: float | None
    kernels: int
    kernels_in_graphs: int
    kernel_ms: float  # their sum, which is no duration if streams overlap


class Comparison(Versioned, kw_only=True, frozen=True):
    """The phases add up to `total`, and so do the kinds. So do the hotspots with `rest`."""

    arm: str = "tuned"
    against: str = "control"
    workload: str = ""
    launches: tuple[int, int]  # of the control, and of the tuned arm
    total: Part
    phases: list[Part]
    kinds: list[Part]
    callers: list[Part]  # libraries and outermost operators that are shown to differ
    hotspots: list[Part]  # shown to differ, the largest loss first
    rest: Part
    unproven: list[Part]  # the largest changes within the rest
    per_request_ms: dict[str, tuple[float, float]] = {}  # queueing and prefill, which overlap other requests' time
    notes: list[str] = []
    traces: list[TraceFacts] = []
    stacks: list[Stack] = []
