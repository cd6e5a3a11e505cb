"""A probe is one step of a launch. A rig puts probes in order without knowing their kinds."""

from collections.abc import Iterator, Sequence

from tunegate.experiment.launching import Launcher, Stage
from tunegate.experiment.probes.base import Probe
from tunegate.experiment.probes.loads import Load, later_rounds
from tunegate.experiment.probes.profile import ProfiledLoad
from tunegate.experiment.probes.questions import Questions
from tunegate.experiment.probes.replies import OthersReplies, OwnReplies

KINDS: tuple[type[Probe], ...] = (Load, OwnReplies, OthersReplies, Questions)


def timed_probes(stage: Stage, launchers: Sequence[Launcher]) -> Iterator[Probe]:
    """Apply each before taking the next: the later rounds of the loads depend on how long the first took."""
    yield from (probe for probe in _listed(stage) if probe.is_timed)
    yield from later_rounds(stage, launchers)


def untimed_probes(stage: Stage) -> list[Probe]:
    return [probe for probe in _listed(stage) if not probe.is_timed]


def _listed(stage: Stage) -> list[Probe]:
    kinds = (ProfiledLoad,) if stage.is_profiled else KINDS
    return [kind(stage, name) for kind in kinds for name in kind.names(stage)]
