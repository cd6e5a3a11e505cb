"""The grid of settings that `--vary` describes."""

import math
import re
import shlex
from dataclasses import fields, replace
from itertools import product

from tunegate.cli.launching import assignment
from tunegate.errors import InputError
from tunegate.model.builds import as_install
from tunegate.model.cases import Arm
from tunegate.model.fields import require
from tunegate.model.workloads import Workload
from tunegate.system import site

MAX_COMBINATIONS = 256
_OFF, _ON = "off", "on"
# The fields of a workload, the options that give them, and what people call them.
_LOAD_NAMES = {entry.name for entry in fields(Workload)} | {"prompts", "window", "header", "concurrency", "rate", "qps"}
_PIECE = re.compile(r"""\\,|"(?:[^"\\]|\\.)*"|'[^']*'|.""", re.DOTALL)
_QUOTED = re.compile(r"""\A(["'])((?:(?!\1).)*)\1\Z""", re.DOTALL)


class Grid:
    def __init__(self, vary: list[str]) -> None:
        self.switches: list[str] = []
        knobs: dict[str, list[str]] = {}
        for text in vary:
            if re.fullmatch(r"--?[A-Za-z][\w.-]*", text):
                self.switches.append(text)
                name, listed = text, f"{_OFF},{_ON}"
            else:
                name, listed = assignment(text, "--vary")
            if name.replace("-", "_") in _LOAD_NAMES:
                raise InputError(
                    f"--vary takes an engine's flags and environment variables, and {name} is a part of the load. "
                    "Run one sweep for each load."
                )
            values = split_values(listed)
            if name in knobs or not all(values) or len(set(values)) < len(values):
                raise InputError(f"--vary {shlex.quote(name)} repeats a name or a value, or has an empty one.")
            knobs[name] = values
        if not 2 <= math.prod(map(len, knobs.values())) <= MAX_COMBINATIONS:
            raise InputError(f"A sweep takes from 2 to {MAX_COMBINATIONS} combinations of values.")
        self.names = list(knobs)
        self.arms = {}  # each combination of values, under an arm's name
        for number, combination in enumerate(product(*knobs.values()), 1):
            arm = f"v{number}_{'_'.join(combination)}"[:60]
            self.arms[re.sub(r"\W", "_", arm, flags=re.ASCII)] = combination

    def varied(self, base: Arm, arm: str) -> Arm:
        """An arm with the varied settings alone."""
        args, env = [], {}
        for name, value in zip(self.names, self.arms[arm], strict=True):
            if name in self.switches:
                require(name not in base.args, f"{name} is in --args too, so it could never be off.")
                if value == _ON:
                    args.append(name)
            elif name.startswith("-"):
                args += [name, value]
            else:
                env[name] = value
        build = env.pop(site.install_variable(base.engine), None)
        return replace(base, args=args, env=env, install=build and as_install(build))


def split_values(listed: str) -> list[str]:
    """At each comma that is not within brackets or quotes, or after a backslash."""
    values, depth = [""], 0
    for piece in _PIECE.findall(listed):
        depth += (piece in "[{(") - (piece in ")}]")
        if piece == "," and not depth:
            values.append("")
        else:
            values[-1] += "," if piece == "\\," else piece
    if depth:
        raise InputError(f"The brackets in {listed} do not match. Put a value that holds a lone one in quotes.")
    return [_QUOTED.sub(r"\2", value.strip()) for value in values]
