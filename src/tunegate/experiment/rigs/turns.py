"""A block in turns: each arm has the devices to itself from its start to its end."""

from collections.abc import Iterator, Sequence

from tunegate.experiment.launching import Launcher, Stage
from tunegate.experiment.probes import probes_of
from tunegate.model.records import Launch


def in_turns(stage: Stage, launchers: Sequence[Launcher], note: str = "") -> Iterator[Launch]:
    for launcher in launchers:
        with launcher:
            launcher.start()
            for probe in probes_of(stage):
                probe.apply(launcher)
            launch = launcher.finish("turns", note)
        yield launch
        if launcher.leaves_no_pair:
            return
