"""What every probe provides."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import ClassVar

from tunegate.experiment.launching import Launcher, Stage
from tunegate.hosts.slicing import Lane


class Probe(ABC):
    # In time slices, the arms run a timed probe side by side. They run any other alone.
    is_timed: ClassVar[bool] = False

    def __init__(self, stage: Stage, name: str) -> None:
        self.stage, self.name = stage, name

    @staticmethod
    @abstractmethod
    def names(stage: Stage) -> Iterable[str]:
        """A block gets one probe of this kind for each."""

    @abstractmethod
    def run(self, launcher: Launcher, lane: Lane | None) -> None:
        """Adds its results to the launcher, or leaves files in `stage.folder`. An InvalidError spoils the launch.

        With a `lane` it is timed on that lane's clock, and calls `line_up` just before the timed part.
        """

    def apply(self, launcher: Launcher, lane: Lane | None = None) -> None:
        if launcher.can_work:
            with launcher.step():
                self.run(launcher, lane)
