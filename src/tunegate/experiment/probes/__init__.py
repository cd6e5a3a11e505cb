"""A probe is one step of a launch. A rig puts probes in order without knowing their kinds."""

from tunegate.experiment.launching import Stage
from tunegate.experiment.probes.base import Probe
from tunegate.experiment.probes.loads import Load
from tunegate.experiment.probes.profile import ProfiledLoad
from tunegate.experiment.probes.questions import Questions
from tunegate.experiment.probes.replies import OthersReplies, OwnReplies

KINDS: tuple[type[Probe], ...] = (Load, OwnReplies, OthersReplies, Questions)


def probes_of(stage: Stage) -> list[Probe]:
    """As they are listed, with the timed ones first."""
    kinds = (ProfiledLoad,) if stage.is_profiled else KINDS
    probes = [kind(stage, name) for kind in kinds for name in kind.names(stage)]
    return sorted(probes, key=lambda probe: not probe.is_timed)
