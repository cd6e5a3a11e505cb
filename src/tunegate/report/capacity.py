"""A search for capacity as terminal text: its curve, and its figure."""

from tunegate.model.metrics import CAPACITY_SHARE, figure
from tunegate.model.records import Measurement, Trial
from tunegate.report.terminal import table

_WIDTH = 40


def curve(measurement: Measurement) -> str:
    trials = sorted(measurement.trials, key=lambda trial: trial.rate)
    latencies = list(dict.fromkeys(name for trial in trials for name in trial.p90_ms))
    header = ["requests/s", "within the limits", "", *(f"p90 {name} ms" for name in latencies), "result"]
    rows = []
    for trial in trials:
        share, p90s = trial.share_within_limits, map(trial.p90_ms.get, latencies)
        rows.append([figure(trial.rate), _bar(share), f"{share:.1%}", *map(figure, p90s), _result(trial)])
    lines, metrics = [table(header, rows)], measurement.metrics
    if "max_request_rate" in metrics:
        rate, low, high = (figure(metrics[f"max_request_rate{end}"]) for end in ("", "_low", "_high"))
        lines.append(
            f"Up to {rate} requests a second, {CAPACITY_SHARE:.0%} meet the limits (90% interval: {low} to {high})."
        )
    return "\n".join(lines)


def _bar(share: float) -> str:
    bar, line = ("#" * int(share * _WIDTH)).ljust(_WIDTH, "."), round(CAPACITY_SHARE * _WIDTH)
    return f"{bar[:line]}|{bar[line:]}"


def _result(trial: Trial) -> str:
    if trial.client_saturated:
        return "the client saturated"
    if trial.queue_grew:
        return "the queue kept growing"
    return "met" if trial.passed else "missed"
