"""A knob's values as table rows."""

from collections.abc import Sequence

from tunegate.cases import Knob
from tunegate.choice import standings, throughputs
from tunegate.metrics import figure
from tunegate.records import Launch

HEADER = ("value", "launches", "output tok/s", "share of the best [interval]", "result")


def rows(knob: Knob, launches: Sequence[Launch]) -> list[list[str]]:
    found = []
    for each in standings(throughputs(knob, launches)):
        own = [launch for launch in launches if knob.values.get(launch.arm) == each.value]
        share = "-" if each.ratio is None else f"{each.ratio:.3f}"
        if each.low and each.high:
            share += f" [{each.low:.3f}, {each.high:.3f}]"
        if problems := [problem for launch in own for problem in launch.all_problems()]:
            result = f"failed: {problems[0].splitlines()[-1].strip()[:160]}"
        else:
            result = "behind" if each.behind else "best" if each.ratio == 1 else "tied within noise"
        found.append([each.value, str(len(own)), figure(each.throughput), share, result])
    return found
