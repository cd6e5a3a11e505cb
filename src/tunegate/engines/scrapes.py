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
