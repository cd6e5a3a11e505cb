"""A block in turns: each arm has the devices to itself from its start to its end."""

from collections.abc import Iterator, Sequence

from tunegate.experiment.launching import Launcher, Stage
from tunegate.model.records import Launch


def in_turns(stage: Stage, launchers: Sequence[Launcher], note: str = "") -> Iterator[Launch]:
    for launcher in launchers:
        with launcher:
            launcher.start()
            for workload in stage.block.workloads:
                launcher.measure(workload)
            launcher.evaluate()
            launch = launcher.finish("turns", note)
        yield launch
        if leaves_no_pair(stage, launcher):
            return


def leaves_no_pair(stage: Stage, launcher: Launcher) -> bool:
    """Half of a block of two is lost, so the other half would be launched for nothing."""
    return bool(launcher.problems) and len(stage.block.starts) == 2
