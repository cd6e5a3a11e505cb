"""What is stored in run folders and baselines. A released field keeps its name and meaning."""

from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta, Struct

from tunegate.model.builds import Build
from tunegate.model.cases import Hardware, Knob
from tunegate.model.metrics import CAPACITY_SHARE, DEFINITIONS
from tunegate.model.workloads import Workload
from tunegate.versioned import Versioned

RigName = Literal["turns", "slices"]
Figures = dict[str, dict[str, float]]  # workload or task, then metric
Settings = dict[str, Any]
Distribution = dict[str, float]  # token text to probability, for the likeliest tokens

_RESULT_KEYS = (
    "completed",
    "failed",
    "duration",
    "total_input_tokens",
    "total_output_tokens",
    "output_throughput",
    "median_ttft_ms",
    "median_tpot_ms",
    "prefix_hit_rate",
)


class Verdict(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    INCONCLUSIVE = "inconclusive"
    INVALID = "invalid"

    @property
    def exit_status(self) -> int:
        return {"pass": 0, "fail": 1}.get(self, 3)

    @staticmethod
    def worst(verdicts: Iterable["Verdict"]) -> "Verdict":
        """The verdict of a whole. Nothing judged is never a pass."""
        order = [Verdict.PASS, Verdict.INCONCLUSIVE, Verdict.FAIL, Verdict.INVALID]
        return max(verdicts, key=order.index, default=Verdict.INVALID)


class Trial(Struct, kw_only=True, frozen=True):
    """One load of a search for capacity: a point of its curve."""

    rate: float  # requests a second, as they were offered
    requests: int
    share_within_limits: float
    queue_grew: bool = False
    client_saturated: bool = False  # so the trial says nothing of the server
    p90_ms: dict[str, float] = {}  # by latency

    @property
    def passed(self) -> bool:
        return self.share_within_limits >= CAPACITY_SHARE and not (self.queue_grew or self.client_saturated)


class Measurement(Struct, kw_only=True, frozen=True):
    """One workload on one launch. A metric that was not measured is absent; any problem makes it invalid."""

    metrics: dict[str, int | float]
    problems: list[str] = []
    warnings: list[str] = []  # the figures stand, but do not mean quite what they usually do
    ttft_ms: list[float] = []  # one value for each request
    tpot_ms: list[float] = []
    e2el_ms: list[float] = []
    running: list[tuple[float, float]] = []  # seconds into the load, and requests running in the engine
    trials: list[Trial] = []

    def summary(self) -> dict[str, Any]:
        """The flat form that `--json` prints."""
        empty = dict.fromkeys(_RESULT_KEYS)
        return {
            "valid": not self.problems,
            "problems": self.problems,
            "warnings": self.warnings,
            **empty,
            **self.metrics,
            **({"trials": self.trials} if self.trials else {}),
        }


class Answer(Struct, kw_only=True, frozen=True, omit_defaults=True):
    id: str
    correct: bool
    choice: str | None  # None where the reply could not be parsed, or was cut off
    cut_off: bool = False  # at the limit on tokens, and so neither right nor wrong
    expected: str = ""
    reply: str = ""
    distribution: Distribution = {}


class Evaluation(Struct, kw_only=True, frozen=True):
    """One task on one arm. Two can be compared only if their protocol hashes are equal."""

    protocol: str
    chance: float = 0
    answers: list[Answer] = []
    problems: list[str] = []

    @property
    def accuracy(self) -> float:
        """Of the replies that were graded."""
        graded = [answer.correct for answer in self.answers if not answer.cut_off]
        return sum(graded) / max(1, len(graded))


class Command(Struct, kw_only=True, frozen=True):
    role: str
    node: str = ""
    argv: list[str]
    env: dict[str, str] = {}  # only what was added to the inherited environment


class Setback(StrEnum):
    """Why a launch does not count, where trying again may help."""

    CRASH = "crash"
    PAUSE = "pause"  # tunegate or the machine stood still while the clock ran
    RIG = "rig"  # time slices turned out not to suit the arms


class Launch(Versioned, kw_only=True, frozen=True):
    """One start of one arm. With `problems` it is invalid, and may have measured nothing."""

    max_bytes: ClassVar[int] = 2**30  # it holds every reply, and every request's times

    arm: str
    index: int  # from 1, for each arm
    block: int = 0  # 0 in files from before blocks were stored: see `in_blocks`
    position: int = 0  # within the block
    slot: int = 0
    rig: RigName = "turns"
    rig_note: str = ""  # why a block on a CPU ran in turns, or what is wrong with slices that were forced
    started: str
    seconds: float = 0  # in time slices, its share of the block's time
    engine: str
    version: str = ""
    install: str = ""
    build: Build | None = None
    attached: bool = False
    commands: list[Command] = []
    logs: list[str] = []  # file names in the case's folder
    log_gap: str = ""  # why a log is not whole
    settings: Settings = {}
    gpus: list[dict[str, Any]] = []  # clocks, throttling and memory, as sampled under load
    measurements: dict[str, Measurement] = {}  # by workload
    evaluations: dict[str, Evaluation] = {}  # by task
    problems: list[str] = []
    setback: Setback | None = None

    def all_problems(self) -> list[str]:
        parts: dict[str, Measurement | Evaluation] = {**self.measurements, **self.evaluations}
        return [*self.problems, *(f"{name}: {p}" for name, result in parts.items() for p in result.problems)]


class ArmIdentity(Struct, frozen=True):
    engine: str
    model: str


class Identity(Struct, kw_only=True, frozen=True):
    """What must match for figures to be comparable."""

    device: str
    device_count: int  # GPUs on all nodes, or CPU cores
    arms: dict[str, ArmIdentity]
    workloads: dict[str, Workload]
    metric_definitions: int = DEFINITIONS


class CaseRecord(Versioned, kw_only=True, frozen=True):
    name: str
    hardware: Hardware
    identity: Identity
    fingerprint: str  # of the arms, so that a run is not resumed with other ones
    digests: dict[str, str] = {}  # of each "arm NAME" and "task NAME" as written, to judge a run again
    setups: dict[str, str] = {}  # as in a baseline
    hosts: list[str] = []
    gpu_uuids: list[str] = []
    driver: str = ""
    cautions: list[str] = []  # what `tunegate doctor` found that may skew the figures
    knob: Knob | None = None

    @property
    def machine(self) -> str:
        count, device = self.identity.device_count, self.identity.device
        return f"{count} {'x' if self.hardware.gpus else 'cores of'} {device}" if count else device or "no machine"


class Demand(Struct, kw_only=True, frozen=True):
    """What a claim needs of a baseline: a figure, or its ratio to `against`, that is sharp enough for a tolerance."""

    arm: str
    against: str = ""
    workload: str
    metric: str
    tolerance: float
    limit: int  # blocks of a later run


class Demands(Versioned, kw_only=True, frozen=True):
    """Those of a run's claims on one case, whether or not it had a baseline."""

    demands: list[Demand] = []


class Flip(Struct, kw_only=True, frozen=True):
    """A question that one arm got right and the other wrong."""

    id: str
    expected: str
    lost: bool  # the tuned arm is the wrong one
    control_reply: str
    tuned_reply: str


class Finding(Struct, kw_only=True, frozen=True, omit_defaults=True):
    """What the evidence says of a claim. It is true only if the claim passed.

    Whatever the arms are named, `tuned` is the figure of the claim's own arm, and `control` that of the arm
    `against`. `ratio` is `tuned` over `control`, or over `baseline`.
    """

    verdict: Verdict
    against: str = ""
    tuned: float | None = None
    control: float | None = None
    baseline: float | None = None
    control_baseline: float | None = None
    quoted: bool = False  # the baselines come from a publication
    ratio: float | None = None
    difference: float | None = None  # accuracy has this in place of a ratio
    low: float | None = None  # the interval around the ratio or the difference
    high: float | None = None
    launches: int = 0
    accept_lengths: dict[str, float] = {}  # by arm, under speculation: throughput depends on it
    notes: list[str] = []  # the reasons for the verdict, and what else a reader should know
    warning: str = ""
    lines: list[str] = []  # evidence from the server log
    values: dict[str, str] = {}  # what a log pattern's named groups captured
    flips: list[Flip] = []
    winner: str = ""  # the arm that a sweep has confirmed as the best, or a bisection as the first to change
    differences: list[str] = []  # the first lines of `tunegate explain`, unless it passed

    def __bool__(self) -> bool:
        return self.verdict is Verdict.PASS


ClaimKind = Literal["comparison", "baseline", "gap", "log", "setting", "accuracy", "drift", "launch", "sweep", "bisect"]


class JudgedClaim(Finding, kw_only=True, frozen=True, omit_defaults=True):
    """A finding, with what was claimed. This is what a test gets back, and what a run stores."""

    case: str
    kind: ClaimKind
    statement: str
    arm: str = ""
    workload: str = ""  # or the task
    metric: str = ""


class Revision(Struct, kw_only=True, frozen=True):
    """One state of a baseline: where it came from, and its figures at that time."""

    date: str
    kind: Literal["measured", "quoted"]
    reason: str = ""
    fresh_start: str = ""  # why the revisions before this one are not comparable with it
    provenance: dict[str, str] = {}  # engine versions, driver, host, commit; `source` if quoted
    figures: Figures = {}  # of the arm under test
    arms: dict[str, Figures] = {}  # of every arm

    def by_arm(self) -> dict[str, Figures]:
        # Files without `arms` kept the figures of the arm named `tuned` alone.
        return self.arms or {"tuned": self.figures}


class StoredAnswers(Struct, kw_only=True, frozen=True):
    protocol: str
    ids: str  # separated by spaces
    # One for each id: 1 right, 0 wrong, ? not parsed, - cut off.
    marks: Annotated[str, Meta(pattern=r"^[01?-]*$")]

    def __post_init__(self) -> None:
        if len(self.ids.split()) != len(self.marks):
            raise ValueError("there must be one mark for each id")

    @property
    def accuracy(self) -> float:
        return self.marks.count("1") / max(1, len(self.marks) - self.marks.count("-"))


Samples = Annotated[list[Annotated[float, Meta(gt=0)]], Meta(min_length=1)]


class Baseline(Versioned, kw_only=True, frozen=True):
    case: str
    hardware: str
    identity: Identity  # if quoted, `device` is only the family
    relative: bool = False  # figures are shares of the best arm's, so only their ratios mean anything
    launches: dict[str, dict[str, dict[str, Samples]]]  # arm, workload, metric: one value for each launch
    blocks: dict[str, dict[str, list[int]]] = {}  # arm, workload: the block of each of those launches
    rig: RigName = "turns"
    builds: dict[str, Build] = {}  # by arm
    setups: dict[str, str] = {}  # by arm: a digest of all that it says, other than its build
    answers: dict[str, dict[str, StoredAnswers]] = {}  # arm, then task
    history: Annotated[list[Revision], Meta(min_length=1)]  # oldest first; the last is this one

    @property
    def quoted(self) -> bool:
        return self.history[-1].kind == "quoted"

    def samples(self, arm: str, workload: str, metric: str) -> list[float]:
        return self.launches.get(arm, {}).get(workload, {}).get(metric, [])

    def ratios(self, arm: str, against: str, workload: str, metric: str) -> list[float]:
        """One for each block that the two arms shared."""
        ours, other = (self._by_block(name, workload, metric) for name in (arm, against))
        return [value / other[block] for block, value in ours.items() if block in other]

    def _by_block(self, arm: str, workload: str, metric: str) -> dict[int, float]:
        samples = self.samples(arm, workload, metric)
        # Where no blocks are stored, the arms alternated, so launches with the same index are the nearest in time.
        blocks = self.blocks.get(arm, {}).get(workload, range(len(samples)))
        return dict(zip(blocks, samples, strict=True)) if len(blocks) == len(samples) else {}


def comparable_history(history: Sequence[Revision]) -> Sequence[Revision]:
    """Since the last fresh start."""
    return history[max((place for place, revision in enumerate(history) if revision.fresh_start), default=0) :]


def differing_settings(first: Launch, second: Launch) -> dict[str, tuple[Any, Any]]:
    """Resolved settings in which two launches of one engine differ."""
    names = sorted(first.settings.keys() | second.settings.keys())
    pairs = {name: (first.settings.get(name), second.settings.get(name)) for name in names}
    return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}


def rig_of(launches: Iterable[Launch]) -> RigName:
    """Slices, if any launch that counts ran in them."""
    return "slices" if any(launch.rig == "slices" and not launch.setback for launch in launches) else "turns"


def series(launches: Iterable[Launch], arm: str, workload: str, metric: str) -> list[float]:
    """One value for each valid launch of an arm."""
    measured = [
        launch.measurements[workload]
        for launch in launches
        if launch.arm == arm and workload in launch.measurements and not launch.problems
    ]
    return [
        measurement.metrics[metric]
        for measurement in measured
        if metric in measurement.metrics and not measurement.problems
    ]
