"""The likely time to a verdict, while blocks run."""

import math
import time
from collections.abc import Sequence
from statistics import fmean

from tunegate.experiment.planner import Wave
from tunegate.model.quantities import spoken_time
from tunegate.model.records import Launch

_LATEST_LAUNCHES = 8
# A wave that has outlasted its estimate is taken to need this share of its time so far again.
_OVERRUN = 0.25


class Forecast:
    def __init__(self, wave: Wave, likely_launches: float, earlier: Sequence[Launch], seconds_left: float) -> None:
        """`likely_launches` include those of the wave."""
        self._in_a_block = max(map(len, wave))
        self._later_waves = max(0, math.ceil(likely_launches / sum(map(len, wave)) - 1.25))
        self._seconds_left, self._started = seconds_left, time.monotonic()
        self._seconds = [launch.seconds for launch in earlier if not launch.problems]

    def add(self, launch: Launch) -> None:
        if not launch.problems:
            self._seconds.append(launch.seconds)

    def __str__(self) -> str:
        elapsed = time.monotonic() - self._started
        if not self._seconds:
            return f"{spoken_time(elapsed)} so far"
        usual = self._in_a_block * fmean(self._seconds[-_LATEST_LAUNCHES:])
        this_wave = max(usual - elapsed, _OVERRUN * elapsed if elapsed > usual else 0)
        later = self._later_waves * max(usual, elapsed)
        left = this_wave + min(later, max(0, self._seconds_left - elapsed - this_wave))
        return f"{spoken_time(elapsed)} into this block, likely {spoken_time(left)} to the verdict"
