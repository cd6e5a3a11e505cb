"""What a run was asked to do, and the command that asks for it."""

import re
import shlex
from pathlib import Path
from typing import Literal

from msgspec import Struct, json

from tunegate.errors import InputError
from tunegate.model.cases import MAX_LAUNCHES
from tunegate.system.files import shown

# A bisection compares many pairs, so it may take more blocks than one comparison can.
MAX_BISECT_BLOCKS = 1000


class Measure(Struct, frozen=True, tag="measure"):
    pass


class Smoke(Struct, frozen=True, tag="smoke"):
    """Each arm is only tried, so the run is never a pass."""


class Rejudge(Struct, frozen=True, tag="rejudge"):
    source: str  # the run folder whose launches are judged


class Profile(Struct, frozen=True, tag="profile"):
    """Two arms of a finished run are launched under a profiler. Nothing is judged."""

    case: str
    arm: str
    against: str
    workload: str
    blocks: int
    folder: str  # for the launches
    seconds: float | None = None  # its budget


Purpose = Measure | Smoke | Rejudge | Profile


class RunSpec(Struct, kw_only=True, frozen=True, omit_defaults=True):
    """It names no run folder, so the same spec can start a new run."""

    program: str = "pytest"  # or a command of tunegate, such as "ab"
    words: list[str] = []  # as they were typed, without the options that have a field here
    purpose: Purpose = Measure()
    budget: float | None = None  # seconds
    slots: int = 1
    rig: Literal["auto", "turns", "slices"] = "auto"
    precision: float | None = None  # the most that half of a comparison's interval may be

    # The rest is for pytest alone. `marker` and `files` are among the words too.
    marker: str = ""
    files: list[str] = []
    strict: bool = False
    launches: int = 0  # the least for each arm
    for_baseline: bool = False
    baselines: str = ""
    gate: list[str] = []  # the words of `tunegate gate measure`, if the run needs what that builds or puts in place

    @property
    def is_pytest(self) -> bool:
        return self.program == "pytest"

    @property
    def program_words(self) -> list[str]:
        if self.is_pytest:
            return ["pytest"]
        return ["tunegate", self.program]

    @property
    def can_be_resumed(self) -> bool:
        return isinstance(self.purpose, Measure) and not self.gate and self.program != "conformance"

    def names_marker(self, name: str) -> bool:
        return name in re.findall(r"\w+", self.marker)


def arguments_for(spec: RunSpec, *more: str) -> list[str]:
    """What follows the program's name."""
    options = _limits(spec)
    match spec.purpose:
        case Smoke():
            options.append("smoke")
        case Rejudge(source):
            options.append(f"rejudge={shown(Path(source))}")
        case Profile():
            options.append(f"under-profiler={json.encode(spec.purpose).decode()}")
    if spec.rig != "auto":
        options.append(f"rig={spec.rig}")
    if spec.precision:
        options.append(f"precision={spec.precision:.10g}")
    if spec.strict:
        options.append("strict")
    if spec.launches:
        options.append(f"launches={spec.launches}")
    if spec.for_baseline:
        options.append("for-baseline")
    if spec.baselines:
        options.append(f"baselines={spec.baselines}")
    if spec.gate:
        options.append(f"gate={shlex.join(spec.gate)}")
    prefix = "--tunegate-" if spec.is_pytest else "--"
    # pytest takes no option after a "--".
    end = spec.words.index("--") if "--" in spec.words else len(spec.words)
    return [*spec.words[:end], *(prefix + option for option in options), *more, *spec.words[end:]]


def command_for(spec: RunSpec) -> str:
    """The command that makes a new run of this spec."""
    if spec.gate:
        return shlex.join(["tunegate", "gate", "measure", *spec.gate, *(f"--{limit}" for limit in _limits(spec))])
    return shlex.join([*spec.program_words, *arguments_for(spec)])


def _limits(spec: RunSpec) -> list[str]:
    options = []
    if spec.budget is not None:
        options.append(f"budget={spec.budget:.10g}s")
    if spec.slots > 1:
        options.append(f"slots={spec.slots}")
    return options


def checked_precision(precision: float | None, option: str) -> float | None:
    if precision is not None and not 0 < precision < 1:
        raise InputError(f"{option} takes a fraction between 0 and 1, such as 2% or 0.02, not {precision:g}.")
    return precision


def slots_in(text: str, option: str) -> int:
    if text.strip().lower() == "auto":
        return MAX_LAUNCHES
    if not re.fullmatch(r"0*[1-9]\d{0,3}", text.strip(), re.ASCII):
        raise InputError(f"{option} takes a count of at least 1, or auto, not {text!r}.")
    return min(int(text), MAX_LAUNCHES)
