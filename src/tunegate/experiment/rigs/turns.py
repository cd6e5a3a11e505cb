"""A block in turns: each arm has the devices to itself from its start to its end."""

from collections.abc import Iterator, Sequence
from itertools import chain

from tunegate.experiment.launching import Launcher, Stage
from tunegate.experiment.probes import timed_probes, untimed_probes
from tunegate.model.records import Launch


def in_turns(stage: Stage, launchers: Sequence[Launcher], note: str = "") -> Iterator[Launch]:
    for launcher in launchers:
        with launcher:
            launcher.start()
            for probe in chain(timed_probes(stage, [launcher]), untimed_probes(stage)):
                probe.apply(launcher)
            launch = launcher.finish("turns", note)
        yield launch
        if launcher.leaves_no_pair:
            return
