"""Races a knob's values: round after round in shuffled order, without those that are clearly behind."""

import random
from contextlib import suppress

from tunegate.cases import Knob
from tunegate.choice import standings, throughputs
from tunegate.errors import OutOfLaunchesError
from tunegate.experiment.schedule import Schedule
from tunegate.records import Claim, Verdict


def race(schedule: Schedule, knob: Knob, seed: int) -> None:
    """A resumed run replays the launches that it has, and so takes the same decisions."""
    case, contenders = schedule.case, list(knob.values)
    notes = ["The time budget is spent."]
    with suppress(OutOfLaunchesError):
        for number in range(1, case.max_launches + 1):
            for arm in random.Random(f"{seed} {number}").sample(contenders, len(contenders)):
                if len(schedule.made(arm)) < number:
                    schedule.launch(arm)
            so_far = [launch for arm in knob.values for launch in schedule.made(arm)[:number]]
            behind = {each.value for each in standings(throughputs(knob, so_far)) if each.behind}
            contenders = [arm for arm in contenders if knob.values[arm] not in behind]
            if number > 1 and len(contenders) < 2:
                break
        notes = []
    ranked = standings(throughputs(knob, schedule.folder.launches()))
    best = max((each for each in ranked if each.ratio), key=lambda each: each.ratio or 0, default=None)
    tied = [each.value for each in ranked if not each.behind and each is not best]
    verdict = Verdict.INCONCLUSIVE if notes else Verdict.PASS if best else Verdict.INVALID
    schedule.context.on_claim(
        Claim(
            case=case.name,
            kind="sweep",
            statement=f"{knob.name} is best at {best.value}"
            + f", tied within noise with {'; '.join(tied)}" * bool(tied)
            if best
            else f"no value of {knob.name} could be measured",
            verdict=verdict,
            launches=len(schedule.folder.launches()),
            notes=notes,
        )
    )
