"""What the evidence says of a claim."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Literal

from msgspec import Struct

from tunegate.model.reasons import Reason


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
    reasons: list[Reason] = []  # why there is no verdict, the decisive one first
    notes: list[str] = []  # the reasons for the verdict, and what else a reader should know
    warning: str = ""
    lines: list[str] = []  # evidence from the server log
    values: dict[str, str] = {}  # what a log pattern's named groups captured
    flips: list[Flip] = []
    winner: str = ""  # the arm that a sweep has confirmed as the best, or a bisection as the first to change
    differences: list[str] = []  # the first lines of `tunegate explain`, unless it passed

    def __bool__(self) -> bool:
        return self.verdict is Verdict.PASS


LogLines = Finding

ClaimKind = Literal["comparison", "baseline", "gap", "log", "setting", "accuracy", "drift", "launch", "sweep", "bisect"]


class JudgedClaim(Finding, kw_only=True, frozen=True, omit_defaults=True):
    """A finding, with what was claimed. This is what a test gets back, and what a run stores."""

    case: str
    kind: ClaimKind
    statement: str
    arm: str = ""
    workload: str = ""  # or the task
    metric: str = ""

    @property
    def reason(self) -> Reason | None:
        return self.reasons[0] if self.reasons else None
