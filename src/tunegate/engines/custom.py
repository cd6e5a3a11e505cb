"""Any OpenAI-compatible program, started by the arm's own command."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import httpx

from tunegate.engines import installs, sources
from tunegate.engines.base import Engine
from tunegate.engines.builds import cache, hiding
from tunegate.model.cases import Arm
from tunegate.model.fields import require
from tunegate.model.records import Settings


class Custom(Engine):
    name = "custom"
    own_flags = ()
    takes_served_name = False

    def program_of(self, arm: Arm) -> str:
        return arm.command[0] if arm.command else ""

    def checks(self, arm: Arm) -> list[Callable[[], None]]:
        return [partial(_check_port, arm), *super().checks(arm)]

    def check_model(self, arm: Arm) -> None:
        """The model is only a name here: the command says what to load."""

    def models(self, arm: Arm) -> list[str]:
        return []

    def folders(self, arm: Arm) -> list[Path]:
        return [Path(arm.model)] if arm.model.startswith("/") else []

    def scripts(self, arm: Arm) -> list[Path]:
        _, install = self.configured_install(arm)
        # An install brings its own program, with all that it runs.
        program = None if install else Path(self.program_of(arm))
        return sources.sources_of(_arguments(arm), program)

    def build_stamp(self, arm: Arm) -> object:
        """An upgrade in place leaves an environment's `python` as it was."""
        program = Path(self.executable(arm))
        root = installs.environment_of(program)
        is_python = program.is_absolute() and not self.recipe(arm) and installs.is_in_a_python_environment(program)
        packages = sorted(path.name for path in root.glob("lib/*/site-packages/*.dist-info")) if is_python else []
        return [super().build_stamp(arm), packages]

    def _check_not_hidden(self, arm: Arm, program: Path) -> None:
        # Whatever the command is, since a wrapper or uvicorn also searches the working folder.
        folders = [Path(), *(script.resolve().parent for script in sources.named_scripts(_arguments(arm)))]
        hiding.check_no_package_hidden(program, arm.env, folders)
        if (recipe := self.recipe(arm)) and recipe.kind == "git":
            hiding.check_not_versioned(self.scripts(arm), cache.checkout_of(recipe))

    def command(self, arm: Arm, address: tuple[str, str] | None, served_name: str) -> list[str]:
        return [self.executable(arm), *_arguments(arm)]

    def describe(self, arm: Arm, client: httpx.Client, log: Path | None) -> tuple[str, Settings]:
        return "", {}


def _arguments(arm: Arm) -> list[str]:
    return [*arm.command[1:], *arm.args]


def _check_port(arm: Arm) -> None:
    for process in arm.processes:
        if process.command or not process.serves:
            continue
        words = " ".join([*arm.command, *arm.args, *arm.env.values(), *process.args, *process.env.values()])
        port, url = f"{{{process.role}.port}}", f"{{{process.role}.url}}"
        require(port in words or url in words, f"The command must be told where to listen: put {port} in it.")
