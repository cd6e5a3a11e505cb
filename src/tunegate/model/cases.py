"""What to launch and what to send, as frozen values that check themselves."""

import math
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Literal

from tunegate.errors import InputError, unknown
from tunegate.model import roles
from tunegate.model.metrics import higher_is_better

# The paired rule holds its error rates for this many blocks, and no more.
MAX_LAUNCHES = 16


def _require(condition: object, message: str) -> None:
    if not condition:
        raise InputError(message)


def check_fraction(name: str, value: float, below: float = 1) -> None:
    """A percentage given for a fraction would pass anything."""
    _require(0 <= value < below, f"{name} is a fraction such as 0.05, not {value!r}.")


def check_tolerance(name: str, value: float, metric: str) -> None:
    if higher_is_better(metric):
        _require(0 < value < 1, f"{name} is a fraction between 0 and 1, such as 0.05, not {value!r}.")
    else:
        _require(0 < value <= 10, f"{name} is a fraction above 0 and up to 10, such as 0.15, not {value!r}.")


def _check_name(kind: str, name: str) -> None:
    # Names become file names.
    _require(
        re.fullmatch(r"[A-Za-z0-9][\w.=+-]{0,99}", name, re.ASCII),
        f"The {kind} name {name!r} must be up to 100 letters, digits and _.=+- characters.",
    )


def _split(value: object, *fields: str) -> None:
    """Let command-line fields be written as one shell-like string."""
    for name in fields:
        words = getattr(value, name)
        try:
            words = shlex.split(words) if isinstance(words, str) else words
        except ValueError as error:
            raise InputError(f"Cannot split {name} into words: {error}.") from error
        object.__setattr__(value, name, tuple(map(str, words)))


@dataclass(frozen=True)
class Hardware:
    """What a case runs on. `name` is its pytest marker, and a word of the GPUs' device name."""

    name: str
    _: KW_ONLY
    gpus: int = 0  # on each node
    nodes: int = 1

    def __post_init__(self) -> None:
        _require(self.name.isidentifier(), f"The hardware name {self.name!r} must be usable as a marker.")
        _require(self.gpus >= 0 and self.nodes >= 1, "Hardware needs gpus >= 0 and nodes >= 1.")


@dataclass(frozen=True)
class Process:
    """One process of an arm that has several. The first takes the requests.

    Arguments and environment may hold {ROLE.host}, {ROLE.port}, {ROLE.url} and {ROLE.spare_port}.
    """

    role: str
    _: KW_ONLY
    node: int = 0
    args: Sequence[str] = ()  # added to the arm's
    env: Mapping[str, str] = field(default_factory=dict)
    command: Sequence[str] = ()  # another program in place of the engine, such as a router
    serves: bool = True  # False for a process without an HTTP API, such as a headless node

    def __post_init__(self) -> None:
        _require(re.fullmatch(r"[a-z]\w*", self.role), f"The role {self.role!r} must be a lower-case word.")
        _split(self, "args", "command")


@dataclass(frozen=True)
class Arm:
    """One way to start an engine."""

    engine: str
    model: str
    args: Sequence[str] = ()
    _: KW_ONLY
    env: Mapping[str, str] = field(default_factory=dict)
    install: str | None = None  # a path, or the NAME of a TUNEGATE_INSTALL_<NAME> variable
    tunings: Sequence[str] = ()  # tuned defaults that tunegate injects into the engine
    prefix: Sequence[str] = ()  # such as "docker run --gpus all IMAGE"
    processes: Sequence[Process] = (Process("server"),)
    url: str | None = None  # attach to this server, and start nothing
    adjustable: Sequence[str] = ()  # settings that the engine may resolve to other values than those given
    resolve_only: bool = False  # resolve the arguments, and load no weights

    def __post_init__(self) -> None:
        _split(self, "args", "tunings", "prefix", "adjustable")
        names = [process.role for process in self.processes]
        _require(names and len(set(names)) == len(names), "Each process of an arm needs a role of its own.")
        _require(self.processes[0].serves, "An arm's first process takes the requests, so it must serve.")
        for env in (self.env, *(process.env for process in self.processes)):
            _require(
                all(isinstance(value, str) for value in env.values()),
                "Environment values must be strings.",
            )
            _require(
                "CUDA_VISIBLE_DEVICES" not in env,
                "tunegate leases the GPUs: set CUDA_VISIBLE_DEVICES for pytest, not in an arm.",
            )
        _require(
            not self.url or not (self.args or self.env or self.tunings or self.prefix or len(names) > 1),
            "An arm with a url starts nothing, so it takes no args, env, tunings, prefix or processes.",
        )


@dataclass(frozen=True, kw_only=True)
class Workload:
    """Seeded prompts of exact length: random token ids, or passages of natural text."""

    input_len: int
    output_len: int
    num_prompts: int
    max_concurrency: int | None = None  # None sends all at once
    request_rate: float | None = None  # Poisson arrivals per second
    warmup: int = 2
    seed: int = 1
    prompt_kind: Literal["random", "natural"] = "random"
    text_file: str | None = None  # in place of the built-in natural text. Records hold its digest here

    def __post_init__(self) -> None:
        for name in ("input_len", "output_len", "num_prompts", "max_concurrency"):
            value = getattr(self, name)
            _require(
                (value is None and name == "max_concurrency") or (isinstance(value, int) and value >= 1),
                f"{name} must be a whole number of at least 1, not {value!r}.",
            )
        _require(self.warmup >= 0, "warmup cannot be negative.")
        _require(
            self.request_rate is None or 0 < self.request_rate < math.inf,
            "request_rate must be above 0 and finite. Leave it out to send without pauses.",
        )
        if self.prompt_kind not in ("random", "natural"):
            raise unknown("prompt_kind", str(self.prompt_kind), ("random", "natural"))
        if self.text_file is not None:
            _require(isinstance(self.text_file, str | Path), f"text_file is a path, not {self.text_file!r}.")
            _require(self.prompt_kind == "natural", 'text_file goes with prompt_kind="natural".')
            object.__setattr__(self, "text_file", str(self.text_file))


@dataclass(frozen=True)
class Cost:
    """A known trade-off: `arm`'s `metric` is worse than that of the arm `against` by the fraction `size`."""

    workload: str
    metric: str
    size: float
    reason: str
    _: KW_ONLY
    arm: str | None = None  # default: the case's subject
    against: str | None = None  # default: the case's reference

    def __post_init__(self) -> None:
        limit = 1 if higher_is_better(self.metric) else math.inf
        _require(0 < self.size < limit, f"The size of a cost in {self.metric} lies between 0 and {limit}.")
        _require(self.reason.strip(), "A cost needs its reason.")


@dataclass(frozen=True)
class Task:
    """Questions put to each arm once: "mmlu", the "drift" probe, or any generative lm-eval task."""

    name: str
    _: KW_ONLY
    n: int = 500
    protocol: Literal["reasoning", "one-token"] = "reasoning"  # for "mmlu"
    seed: int = 0
    concurrency: int = 16
    max_tokens: int = 2048

    def __post_init__(self) -> None:
        _check_name("task", self.name)
        if self.protocol not in ("reasoning", "one-token"):
            raise unknown("protocol", self.protocol, ("reasoning", "one-token"))
        _require(
            min(self.n, self.concurrency, self.max_tokens) >= 1,
            "A task's n, concurrency and max_tokens must be at least 1.",
        )


@dataclass(frozen=True)
class Knob:
    """The setting that a case's arms sweep, for `tunegate choose` and the report's plot."""

    name: str
    values: Mapping[str, str]  # by arm
    workload: str


@dataclass(frozen=True)
class Case:
    """Hardware, arms and workloads. The tests that use it make the claims."""

    name: str
    _: KW_ONLY
    hardware: Hardware
    arms: Mapping[str, Arm]
    workloads: Mapping[str, Workload] = field(default_factory=dict)
    tasks: Sequence[Task] = ()
    costs: Sequence[Cost] = ()
    knob: Knob | None = None
    tolerance: float = 0.05
    latency_tolerance: float | None = None  # the same as `tolerance` unless given
    baseline_tolerance: float | None = None  # for stored figures, in which the machine does not cancel
    max_launches: int = MAX_LAUNCHES  # blocks for one comparison
    same_against_same: bool = False
    ready_timeout: float = 1800  # seconds
    launch_minutes: float = 5  # a guess at one launch, for the plan

    def __post_init__(self) -> None:
        _check_name("case", self.name)
        _require(self.arms, f"Case {self.name} has no arms.")
        for name in (*self.arms, *self.workloads):
            _check_name("arm or workload", name)
        names = [*self.workloads, *(task.name for task in self.tasks)]
        _require(len(set(names)) == len(names), f"Workloads and tasks of {self.name} must differ in name.")
        for user in (*self.costs, self.knob):
            if user and user.workload not in self.workloads:
                raise unknown("workload", user.workload, self.workloads)
        named = [name for cost in self.costs for name in (cost.arm, cost.against) if name is not None]
        for name in [*named, *(self.knob.values if self.knob else ())]:
            if name not in self.arms:
                raise unknown("arm", name, self.arms)
        _require(0 < self.tolerance < 1, "tolerance is a fraction between 0 and 1, such as 0.05.")
        _require(0 < (self.latency_tolerance or self.tolerance) <= 10, "latency_tolerance is a fraction up to 10.")
        _require(
            self.baseline_tolerance is None or 0 < self.baseline_tolerance < 1,
            "baseline_tolerance is a fraction between 0 and 1, such as 0.2.",
        )
        _require(2 <= self.max_launches <= MAX_LAUNCHES, f"max_launches must be from 2 to {MAX_LAUNCHES}.")
        for name, arm in self.arms.items():
            _require(
                all(0 <= process.node < self.hardware.nodes for process in arm.processes),
                f"Arm {name} uses a node beyond the {self.hardware.nodes} of its hardware.",
            )

    @property
    def serving_arms(self) -> list[str]:
        return [name for name, arm in self.arms.items() if not arm.resolve_only]

    @property
    def reference(self) -> str:
        """The arm that claims compare with, where they name none."""
        if "control" in self.arms:
            return "control"
        return roles.reference(self.serving_arms) or roles.reference(list(self.arms))

    def tolerance_for(self, metric: str) -> float:
        return self.tolerance if higher_is_better(metric) else self.latency_tolerance or self.tolerance

    def baseline_tolerance_for(self, metric: str) -> float:
        if self.baseline_tolerance is None:
            return self.tolerance_for(metric)
        if higher_is_better(metric):
            return self.baseline_tolerance
        # A machine that loses half its throughput doubles its latency.
        return max(self.tolerance_for(metric), 1 / (1 - self.baseline_tolerance) - 1)

    def cost_of(self, workload: str, metric: str, arm: str | None = None, against: str | None = None) -> Cost | None:
        """The trade-off declared for this comparison, and for no other."""
        subject = roles.subject(self.serving_arms)
        wanted = (workload, metric, arm or subject, against or self.reference)
        for cost in self.costs:
            if (cost.workload, cost.metric, cost.arm or subject, cost.against or self.reference) == wanted:
                return cost
        return None
