"""Claims in words and in table rows, for every kind of report."""

from collections.abc import Sequence

from tunegate.metrics import figure
from tunegate.records import Claim, Flip
from tunegate.report.terminal import printable, table

HEADER = ("workload", "metric", "claim", "control", "tuned", "ratio [interval]", "baseline", "n", "verdict")
_FLIPS_SHOWN = 10


def sentence(claim: Claim) -> str:
    subject = f"{claim.arm}[{claim.workload}]" if claim.workload else claim.arm
    return " ".join(filter(None, (subject, claim.metric, claim.statement)))


def interval(claim: Claim) -> str:
    centre, form = (claim.ratio, "{:.3f}") if claim.difference is None else (claim.difference, "{:+.3f}")
    if centre is None:
        return "-"
    if claim.low is None or claim.high is None:
        return form.format(centre)
    low, high = (">99" if bound > 99 else form.format(bound) for bound in (claim.low, claim.high))
    return f"{form.format(centre)} [{low}, {high}]"


def _baseline(claim: Claim) -> str:
    return figure(claim.baseline) + " quoted" * (claim.quoted and claim.baseline is not None)


def _row(claim: Claim) -> list[str]:
    control, tuned = figure(claim.control), figure(claim.tuned)
    if claim.quoted and claim.control is not None and claim.control_baseline is not None:
        control += f" (quoted {figure(claim.control_baseline)})"
    if lengths := claim.accept_lengths:
        other = lengths.get(claim.against or "control")
        control += f" (accepts {other:.2f})" if other else ""
        tuned += f" (accepts {lengths[claim.arm]:.2f})" if claim.arm in lengths else ""
    statement = claim.statement.removeprefix("is ")
    return [
        claim.workload or "-",
        claim.metric,
        statement if claim.arm == "tuned" else f"{claim.arm}: {statement}",
        control,
        tuned,
        interval(claim),
        _baseline(claim),
        str(claim.launches),
        claim.verdict,
    ]


def figure_rows(claims: Sequence[Claim]) -> list[list[str]]:
    return [_row(claim) for claim in claims if claim.metric]


def other_rows(claims: Sequence[Claim]) -> list[list[str]]:
    return [[sentence(claim), claim.verdict] for claim in claims if not claim.metric]


def evidence(claim: Claim) -> list[str]:
    captured = ", ".join(f"{name}={value}" for name, value in claim.values.items())
    return [*(f"Log: {line}" for line in claim.lines), *([f"Captured: {captured}"] if captured else [])]


def flip_line(flip: Flip, claim: Claim) -> str:
    return (
        f"{'Lost' if flip.lost else 'Gained'} {flip.id} (expected {flip.expected[-20:]!r}): "
        f"{claim.against or 'baseline'} {flip.control_reply[-60:]!r}, {claim.arm} {flip.tuned_reply[-60:]!r}"
    )


def properties(claim: Claim) -> list[tuple[str, str]]:
    """For JUnit."""
    names = ("verdict", "tuned", "control", "baseline", "ratio", "difference", "low", "high")
    found = {name: getattr(claim, name) for name in names} | {"quoted": claim.quoted or None}
    return [(f"{sentence(claim)}: {name}", str(value)) for name, value in found.items() if value is not None]


def explain(claim: Claim) -> str:
    """Enough to act on."""
    lines = [f"{claim.verdict.upper()}: {claim.case}: {sentence(claim)}"]
    if claim.tuned is not None:
        values = [f"{claim.arm} {figure(claim.tuned)}"]
        values += [f"{claim.against or 'control'} {figure(claim.control)}"] * (claim.control is not None)
        values += [f"baseline {_baseline(claim)}"] * (claim.baseline is not None)
        if interval(claim) != "-":
            values.append(f"{'ratio' if claim.difference is None else 'difference'} {interval(claim)}")
        lines.append(f"{', '.join(values)}; launches of each: {claim.launches}")
    lines += [*claim.notes, *evidence(claim)]
    lines += [flip_line(flip, claim) for flip in claim.flips[:_FLIPS_SHOWN]]
    if len(claim.flips) > _FLIPS_SHOWN:
        lines.append(f"`tunegate report --format html` lists all {len(claim.flips)} flipped questions.")
    return printable("\n  ".join(lines))


def by_case(claims: Sequence[Claim]) -> dict[str, list[Claim]]:
    found: dict[str, list[Claim]] = {}
    for claim in claims:
        found.setdefault(claim.case, []).append(claim)
    return dict(sorted(found.items()))


def closing_table(claims: Sequence[Claim]) -> str:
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
        remarks = [note for c in own if c and c.kind in ("gap", "accuracy") for note in c.notes]
        remarks += [f"warning: {claim.warning}" for claim in own if claim.warning]
        blocks.append(printable("\n".join([*lines, *dict.fromkeys(remarks)])))
    return "\n\n".join(blocks)
