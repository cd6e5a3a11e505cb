"""A bisection's answer, as JSON keys and in words."""

from msgspec import Struct

from tunegate.model.records import Verdict
from tunegate.report.terminal import printable


class Size(Struct, frozen=True):
    ratio: float
    low: float
    high: float
    blocks: int

    def __str__(self) -> str:
        return f"{self.ratio - 1:+.1%} ({self.low - 1:+.1%} to {self.high - 1:+.1%}, in {self.blocks} blocks)"


class Answer(Struct, kw_only=True, frozen=True):
    verdict: Verdict
    metric: str
    first_bad: str | None  # None unless exactly one build is confirmed
    first_bad_line: int | None
    subject: str
    last_good: str | None
    suspects: list[str]  # several where builds were skipped. They are only the likeliest, unless `confirmed`
    confirmed: bool
    probability: float | None
    change: Size | None  # from the last good build, on fresh blocks
    ends: Size | None
    launches: int
    skipped: dict[str, str]
    differences: list[str]
    notes: list[str]
    run: str


def as_text(answer: Answer) -> str:
    lines = [_headline(answer), *answer.notes]
    if answer.change:
        lines.append(f"From {answer.last_good}, {answer.metric} changes by {answer.change}.")
    if answer.ends:
        lines.append(f"From the first build to the last, {answer.metric} changes by {answer.ends}.")
    if answer.differences:
        lines += ["What differs from the build before it:", *(f"  {line}" for line in answer.differences)]
    lines += [f"Skipped {build}: {why}" for build, why in answer.skipped.items()]
    lines.append(f"{answer.launches} launches. Run folder: {answer.run}")
    return printable("\n".join(lines))


def _headline(answer: Answer) -> str:
    if answer.probability is None:
        return "No build is named."
    # The model of the noise is not exact, so it never says 100%.
    chance = "over 99.9%" if answer.probability > 0.999 else f"{answer.probability:.1%}"
    first, last = answer.suspects[0], answer.suspects[-1]
    which = first if len(answer.suspects) == 1 else f"one of the {len(answer.suspects)} builds from {first} to {last}"
    if not answer.confirmed:
        return f"No build is named. The likeliest so far is {which}, with a probability of {chance}."
    subject = f" ({answer.subject})" if answer.subject else ""
    return f"The change came with {which}{subject}, with a probability of {chance}."
