"""Claims in words and in table rows, for every kind of report."""

from collections.abc import Sequence

from tunegate.model.metrics import figure
from tunegate.model.records import Flip, JudgedClaim
from tunegate.report.terminal import printable, table

HEADER = ("workload", "metric", "claim", "arm", "against", "ratio [interval]", "baseline", "n", "verdict")
_FLIPS_SHOWN = 10


def sentence(claim: JudgedClaim) -> str:
    subject = f"{claim.arm}[{claim.workload}]" if claim.workload else claim.arm
    return " ".join(filter(None, (subject, claim.metric, claim.statement)))


def interval(claim: JudgedClaim) -> str:
    centre, form = (claim.ratio, "{:.3f}") if claim.difference is None else (claim.difference, "{:+.3f}")
    if centre is None:
        return "-"
    if claim.low is None or claim.high is None:
        return form.format(centre)
    low, high = (">99" if bound > 99 else form.format(bound) for bound in (claim.low, claim.high))
    return f"{form.format(centre)} [{low}, {high}]"


def _baseline(claim: JudgedClaim) -> str:
    return figure(claim.baseline) + " quoted" * (claim.quoted and claim.baseline is not None)


def _arm_cell(claim: JudgedClaim, arm: str, value: float | None) -> str:
    if value is None:
        return "-"
    cell = f"{arm} {figure(value)}"
    if arm in claim.accept_lengths:
        cell += f" (accepts {claim.accept_lengths[arm]:.2f})"
    return cell


def _other_arm(claim: JudgedClaim) -> str:
    # A stored claim that has another arm's figure and not its name compared with the arm named `control`.
    return claim.against or "control"


def _row(claim: JudgedClaim) -> list[str]:
    against = _arm_cell(claim, _other_arm(claim), claim.control)
    if claim.quoted and claim.control is not None and claim.control_baseline is not None:
        against += f" (quoted {figure(claim.control_baseline)})"
    return [
        claim.workload or "-",
        claim.metric,
        claim.statement.removeprefix("is "),
        claim.arm if claim.tuned is None else _arm_cell(claim, claim.arm, claim.tuned),
        against,
        interval(claim),
        _baseline(claim),
        str(claim.launches),
        claim.verdict,
    ]


def figure_rows(claims: Sequence[JudgedClaim]) -> list[list[str]]:
    return [_row(claim) for claim in claims if claim.metric]


def other_rows(claims: Sequence[JudgedClaim]) -> list[list[str]]:
    return [[sentence(claim), claim.verdict] for claim in claims if not claim.metric]


def evidence(claim: JudgedClaim) -> list[str]:
    captured = ", ".join(f"{name}={value}" for name, value in claim.values.items())
    return [*(f"Log: {line}" for line in claim.lines), *([f"Captured: {captured}"] if captured else [])]


def flip_line(flip: Flip, claim: JudgedClaim) -> str:
    return (
        f"{'Lost' if flip.lost else 'Gained'} {flip.id} (expected {flip.expected[-20:]!r}): "
        f"{claim.against or 'baseline'} {flip.control_reply[-60:]!r}, {claim.arm} {flip.tuned_reply[-60:]!r}"
    )


def properties(claim: JudgedClaim) -> list[tuple[str, str]]:
    """For JUnit."""
    names = ("verdict", "tuned", "control", "baseline", "ratio", "difference", "low", "high")
    found = {name: getattr(claim, name) for name in names} | {"quoted": claim.quoted or None}
    return [(f"{sentence(claim)}: {name}", str(value)) for name, value in found.items() if value is not None]


def explain(claim: JudgedClaim) -> str:
    """Enough to act on."""
    lines = [f"{claim.verdict.upper()}: {claim.case}: {sentence(claim)}"]
    if claim.tuned is not None:
        values = [f"{claim.arm} {figure(claim.tuned)}"]
        values += [f"{_other_arm(claim)} {figure(claim.control)}"] * (claim.control is not None)
        values += [f"baseline {_baseline(claim)}"] * (claim.baseline is not None)
        if interval(claim) != "-":
            values.append(f"{'ratio' if claim.difference is None else 'difference'} {interval(claim)}")
        lines.append(f"{', '.join(values)}; launches of each: {claim.launches}")
    lines += [*claim.differences, *claim.notes, *evidence(claim)]
    lines += [flip_line(flip, claim) for flip in claim.flips[:_FLIPS_SHOWN]]
    if len(claim.flips) > _FLIPS_SHOWN:
        lines.append(f"`tunegate report --format html` lists all {len(claim.flips)} flipped questions.")
    return printable("\n  ".join(lines))


def by_case(claims: Sequence[JudgedClaim]) -> dict[str, list[JudgedClaim]]:
    found: dict[str, list[JudgedClaim]] = {}
    for claim in claims:
        found.setdefault(claim.case, []).append(claim)
    return dict(sorted(found.items()))


def closing_table(claims: Sequence[JudgedClaim]) -> str:
    blocks = []
    for case, own in by_case(claims).items():
        lines = [case]
        if rows := figure_rows(own):
            lines.append(table(HEADER, rows))
        for claim in own:
            if not claim.metric:
                lines += [
                    f"{claim.verdict}: {sentence(claim)}",
                    *(f"  {each}" for each in evidence(claim)[1:]),
                ]
        remarks = [note for c in own if c and c.kind in ("gap", "accuracy", "baseline") for note in c.notes]
        remarks += [f"inconclusive: {c.notes[0]}" for c in own if c.verdict == "inconclusive" and c.notes]
        remarks += [f"warning: {claim.warning}" for claim in own if claim.warning]
        blocks.append(printable("\n".join([*lines, *dict.fromkeys(remarks)])))
    return "\n\n".join(blocks)
