"""The combinations of some knobs' values. There may be too many to list, so each is known by its number."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tunegate.engines import engine_named
from tunegate.engines.arguments import same_value
from tunegate.model.arms import Settings
from tunegate.model.builds import as_install
from tunegate.model.cases import Arm
from tunegate.model.fields import require
from tunegate.model.records import Launch
from tunegate.system import site

OFF, ON = "off", "on"
_SPELLINGS = {"enabled": ON, "disabled": OFF}

Combination = dict[str, str]  # each knob's name, and its value


@dataclass(frozen=True)
class Grid:
    knobs: Mapping[str, Sequence[str]]
    switches: Collection[str] = ()  # knobs that take no value

    @property
    def size(self) -> int:
        return math.prod(map(len, self.knobs.values()))

    def combination(self, number: int) -> Combination:
        """From 0. The last knob changes fastest."""
        chosen = {}
        for name, values in reversed(list(self.knobs.items())):
            number, level = divmod(number, len(values))
            chosen[name] = values[level]
        return {name: chosen[name] for name in self.knobs}

    def number(self, combination: Combination) -> int:
        number = 0
        for name, values in self.knobs.items():
            number = number * len(values) + values.index(combination[name])
        return number

    def point(self, combination: Combination) -> list[float]:
        return [each for name, value in combination.items() for each in self._coordinates[name][value]]

    @cached_property
    def _coordinates(self) -> dict[str, dict[str, list[float]]]:
        return {name: _coordinates(values) for name, values in self.knobs.items()}

    def arm_name(self, number: int) -> str:
        name = f"v{number + 1}_{'_'.join(self.combination(number).values())}"[:60]
        return re.sub(r"\W", "_", name, flags=re.ASCII)

    def number_of(self, arm: str) -> int | None:
        """None for an arm that is not of this grid."""
        found = re.match(r"v(\d+)_", arm)
        if found and arm == self.arm_name(int(found[1]) - 1):
            return int(found[1]) - 1
        return None

    def varied(self, base: Arm, combination: Combination) -> Arm:
        """An arm with the varied settings alone."""
        args, env = [], {}
        for name, value in combination.items():
            if name in self.switches:
                require(name not in base.args, f"{name} is in --args too, so it could never be off.")
                if value == ON:
                    args.append(name)
            elif name.startswith("-"):
                args += [name, value]
            else:
                env[name] = value
        build = env.pop(site.install_variable(base.engine), None)
        return replace(base, args=args, env=env, install=build and as_install(build))

    def arm(self, base: Arm, number: int) -> Arm:
        own = self.varied(base, self.combination(number))
        return replace(own, args=[*base.args, *own.args], env={**base.env, **own.env})

    def read_back(self, base: Arm, combination: Combination, launch: Launch) -> Settings:
        """What a launch resolved, of the settings that the combination gives."""
        varied = self.varied(base, combination)
        asked = list(engine_named(varied.engine).asked(varied.args, varied.env, launch.settings))
        for switch in combination.keys() & self.switches:
            setting = switch.lstrip("-").replace("-", "_").removeprefix("no_")
            asked += [name for name in launch.settings if name.rpartition(".")[2] in (setting, switch)]
        settings = {name: launch.settings[name] for name in asked if name in launch.settings}
        if varied.install and launch.build:
            return {"build": launch.build.source, **settings}
        return settings

    def nearest_to(self, base: Arm, stock: Launch | None) -> Combination:
        """For each knob, the value nearest to what the engine has by itself. Where that is unknown, the middle one."""
        nearest = {}
        for name, values in self.knobs.items():
            numbers = numbers_in(values)
            nearest[name] = values[len(values) // 2 if numbers else 0]
            if not stock or name in self.switches:
                continue
            for resolved in self.read_back(base, {name: values[-1]}, stock).values():
                if numbers and isinstance(resolved, int | float):
                    distances = [abs(number - resolved) for number in numbers]
                    nearest[name] = values[distances.index(min(distances))]
                else:
                    spelled = _SPELLINGS.get(str(resolved), resolved)
                    nearest[name] = next((value for value in values if same_value(value, spelled)), nearest[name])
        return nearest


def numbers_in(values: Sequence[str]) -> list[float]:
    """Empty unless every value is a number."""
    if all(re.fullmatch(r"-?(\d+\.?\d*|\.\d+)", value) for value in values):
        return list(map(float, values))
    return []


def _coordinates(values: Sequence[str]) -> dict[str, list[float]]:
    """Each value as a model sees it. Numbers lie in their order, and other values are all equally far apart."""
    if numbers := numbers_in(values):
        places = [sorted(numbers).index(number) / max(1, len(values) - 1) for number in numbers]
        return {value: [place] for value, place in zip(values, places, strict=True)}
    if len(values) == 2:
        return {values[0]: [0], values[1]: [1]}
    return {value: [math.sqrt(0.5) * (value == other) for other in values] for value in values}
