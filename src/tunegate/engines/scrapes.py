"""Figures from an engine's /metrics."""

from collections.abc import Sequence

from prometheus_client.samples import Sample

Scrape = Sequence[Sample]


def total(scrape: Scrape, series: str, **labels: str) -> float | None:
    """The sum over ranks."""
    values = [s.value for s in scrape if s.name == series and labels.items() <= s.labels.items()]
    return sum(values) if values else None


def growth(scrapes: Sequence[Scrape], series: str, **labels: str) -> float:
    return (total(scrapes[-1], series, **labels) or 0) - (total(scrapes[0], series, **labels) or 0)


def mean_ms(scrapes: Sequence[Scrape], series: str, labels: dict[str, str], requests: float) -> float | None:
    """From a histogram of seconds, or from a counter of them that so many requests have added to."""
    if count := growth(scrapes, f"{series}_count", **labels):
        return 1000 * growth(scrapes, f"{series}_sum", **labels) / count
    if requests and (seconds := growth(scrapes, series, **labels)):
        return 1000 * seconds / requests
    return None
