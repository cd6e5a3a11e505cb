"""A bisection's answer, as JSON keys and in words."""

from msgspec import Struct

from tunegate.model.findings import Verdict
from tunegate.model.metrics import REPLY_DISTANCE
from tunegate.model.profiles import Comparison
from tunegate.model.workloads import ONE_WORKLOAD
from tunegate.report import profiles
from tunegate.report.changes import in_words
from tunegate.stats.verdicts import LEVEL


class Size(Struct, frozen=True):
    ratio: float
    low: float
    high: float
    blocks: int

    def in_words(self, metric: str) -> str:
        if not self.ratio:
            return f"{metric} fell to 0, in {self.blocks} blocks"
        change = in_words(metric, self.ratio, self.low, self.high)
        return f"{metric} is {change} ({LEVEL:.0%} interval), in {self.blocks} blocks"


class Answer(Struct, kw_only=True):
    verdict: Verdict
    metric: str
    workload: str  # or the task
    first_bad: str | None = None  # None unless exactly one build is confirmed
    first_bad_line: int | None = None
    subject: str = ""
    last_good: str | None = None
    suspects: list[str]  # several where builds were skipped. They are only the likeliest, unless `confirmed`
    confirmed: bool = False
    probability: float | None
    change: Size | None = None  # from the last good build, on fresh blocks
    ends: Size | None
    ends_between: list[str]  # the first and the last build that worked
    launches: int
    skipped: dict[str, str]
    differences: list[str]
    notes: list[str]
    scope: list[str] = []
    profile: Comparison | None = None
    run: str


def as_lines(answer: Answer) -> list[str]:
    lines = [_headline(answer), *answer.notes, *answer.scope]
    where = "" if answer.workload == ONE_WORKLOAD else f", on {answer.workload}"
    if answer.change:
        lines.append(f"Against {answer.last_good}, {answer.change.in_words(answer.metric)}{where}.")
    if answer.ends:
        lines.append(f"From {' to '.join(answer.ends_between)}, {answer.ends.in_words(answer.metric)}{where}.")
    if answer.differences:
        lines += ["What differs from the build before it:", *(f"  {line}" for line in answer.differences)]
    if answer.profile:
        lines += profiles.as_lines(answer.profile)
    lines += [f"Skipped {build}: {why}" for build, why in answer.skipped.items()]
    return [*lines, f"{answer.launches} launches. Run folder: {answer.run}"]


def _headline(answer: Answer) -> str:
    subject = f" ({answer.subject})" if answer.subject else ""
    if answer.probability is None and answer.first_bad:
        what = "wrong replies" if answer.metric == REPLY_DISTANCE else "failures"
        return f"The {what} came with {answer.first_bad}{subject}."
    if answer.probability is None:
        return "No change is confirmed." if answer.suspects else "No build is named."
    # The model of the noise is not exact, so it never says 100%.
    chance = "over 99.9%" if answer.probability > 0.999 else f"{answer.probability:.1%}"
    first, last = answer.suspects[0], answer.suspects[-1]
    which = first
    if len(answer.suspects) > 1:
        which = f"one of the {len(answer.suspects)} builds from {first} to {last}"
    if not answer.confirmed:
        return f"No build is named. The likeliest so far is {which}, with a probability of {chance}."
    return f"The change came with {which}{subject}, with a probability of {chance}."
