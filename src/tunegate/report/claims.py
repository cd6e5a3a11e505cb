"""Claims in words and in table rows, for every kind of report."""

from collections.abc import Sequence

from tunegate.model.findings import Finding, Flip, JudgedClaim
from tunegate.model.metrics import figure
from tunegate.report.changes import in_points, in_words
from tunegate.report.launches import counted
from tunegate.report.terminal import fits, printable, table, wrapped

HEADER = ("workload", "metric", "claim", "arm", "against", "change", "baseline", "n", "verdict")
_FLIPS_SHOWN = 10


def sentence(claim: JudgedClaim) -> str:
    subject = f"{claim.arm}[{claim.workload}]" if claim.workload else claim.arm
    return " ".join(filter(None, (subject, claim.metric, claim.statement)))


def notes_on(finding: Finding) -> list[str]:
    return finding.notes


def notes(claim: JudgedClaim) -> list[str]:
    return claim.notes


def change(claim: JudgedClaim) -> str:
    """Empty if the claim compares no figures."""
    if claim.difference is not None:
        return in_points(claim.difference, claim.low, claim.high)
    if claim.ratio is not None:
        return in_words(claim.metric, claim.ratio, claim.low, claim.high)
    return ""


def _baseline(claim: JudgedClaim) -> str:
    if claim.quoted and claim.baseline is not None:
        return f"{figure(claim.baseline)} quoted"
    return figure(claim.baseline)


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
        change(claim) or "-",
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
    values = {name: getattr(claim, name) for name in names} | {"quoted": claim.quoted or None}
    return [(f"{sentence(claim)}: {name}", str(value)) for name, value in values.items() if value is not None]


def figures(claim: JudgedClaim) -> str:
    """In one line. Empty if the claim has none."""
    if claim.tuned is None:
        return ""
    values = [_arm_cell(claim, claim.arm, claim.tuned)]
    if claim.control is not None:
        values.append(_arm_cell(claim, _other_arm(claim), claim.control))
    if claim.baseline is not None:
        values.append(f"baseline {_baseline(claim)}")
    measured = f"{', '.join(values)}, in {counted(claim.launches, 'launch', 'launches')} of each"
    return f"{change(claim)}: {measured}" if change(claim) else measured


def explain(claim: JudgedClaim) -> str:
    """Enough to act on."""
    lines = [f"{claim.verdict.upper()}: {claim.case}: {sentence(claim)}"]
    if figures(claim):
        lines.append(figures(claim))
    lines += [*claim.differences, *claim.notes, *evidence(claim)]
    lines += [flip_line(flip, claim) for flip in claim.flips[:_FLIPS_SHOWN]]
    if len(claim.flips) > _FLIPS_SHOWN:
        lines.append(f"`tunegate report --format html` lists all {len(claim.flips)} flipped questions.")
    return printable("\n  ".join(lines))


def by_case(claims: Sequence[JudgedClaim]) -> dict[str, list[JudgedClaim]]:
    grouped: dict[str, list[JudgedClaim]] = {}
    for claim in claims:
        grouped.setdefault(claim.case, []).append(claim)
    return dict(sorted(grouped.items()))


def closing_table(claims: Sequence[JudgedClaim]) -> str:
    blocks = []
    for case, of_case in by_case(claims).items():
        lines = [case, *_figure_lines(of_case)]
        for claim in of_case:
            if not claim.metric:
                lines.append(f"{claim.verdict}: {sentence(claim)}")
                lines += [f"  {line}" for line in evidence(claim)[1:]]
        blocks.append(printable("\n".join([*lines, *_remarks(of_case)])))
    return "\n\n".join(blocks)


def _figure_lines(claims: Sequence[JudgedClaim]) -> list[str]:
    """A table, or two lines for each claim where the terminal is too narrow for it."""
    rows = figure_rows(claims)
    if not rows:
        return []
    if fits(HEADER, rows):
        return [table(HEADER, rows)]
    lines = []
    for claim in claims:
        if claim.metric:
            lines.append(wrapped(f"{claim.verdict}: {sentence(claim)}"))
            if figures(claim):
                lines.append(wrapped(figures(claim), indent="  "))
    return lines


def _remarks(claims: Sequence[JudgedClaim]) -> list[str]:
    remarks = []
    for claim in claims:
        if claim and claim.kind in ("gap", "accuracy", "baseline"):
            remarks += claim.notes
        if claim.verdict == "inconclusive" and claim.notes:
            remarks.append(f"inconclusive: {claim.notes[0]}")
        if claim.warning:
            remarks.append(f"warning: {claim.warning}")
    return list(dict.fromkeys(remarks))
