"""Any OpenAI-compatible program, started by the arm's own command."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import httpx

from tunegate.builds import cache
from tunegate.engines import installs, shells, sources
from tunegate.engines.base import Engine
from tunegate.errors import InputError
from tunegate.model.arms import Settings
from tunegate.model.cases import Arm
from tunegate.model.fields import require


class Custom(Engine):
    name = "custom"
    own_flags = ()
    takes_served_name = False

    def program_of(self, arm: Arm) -> str:
        return arm.command[0] if arm.command else ""

    def checks(self, arm: Arm) -> list[Callable[[], None]]:
        return [partial(_check_port, arm), partial(self._check_passed_on, arm), *super().checks(arm)]

    def check_model(self, arm: Arm) -> None:
        """The model is only a name here: the command says what to load."""

    def models(self, arm: Arm) -> list[str]:
        return []

    def folders(self, arm: Arm) -> list[Path]:
        return [Path(arm.model)] if arm.model.startswith("/") else []

    def scripts(self, arm: Arm) -> list[Path]:
        _, install = installs.configured(arm)
        # An install brings its own program, with all that it runs.
        program = None if install else Path(self.program_of(arm))
        return sources.sources_of([*arm.command[1:], *arm.args], program)

    def _check_passed_on(self, arm: Arm) -> None:
        for process in arm.processes:
            if not process.command:
                shells.check_passed_on([self.executable(arm), *arm.command[1:]], [*arm.args, *process.args])

    def check_install(self, arm: Arm) -> None:
        super().check_install(arm)
        if (recipe := self.recipe(arm)) and recipe.kind == "git":
            _check_not_versioned(self.scripts(arm), cache.checkout_of(recipe))

    def command(self, arm: Arm, address: tuple[str, str] | None, served_name: str) -> list[str]:
        return shells.with_arguments([self.executable(arm), *arm.command[1:]], arm.args)

    def describe(self, arm: Arm, client: httpx.Client, log: Path | None) -> tuple[str, Settings]:
        return "", {}


def _check_not_versioned(scripts: list[Path], checkout: Path) -> None:
    """`checkout` is the commit that a build was made from."""
    for script in map(Path.resolve, scripts):
        root = next((folder for folder in script.parents if (folder / ".git").exists()), None)
        if root and root != checkout.resolve() and (checkout / script.relative_to(root)).is_file():
            raise InputError(
                f"The command runs today's {script.relative_to(root)}, and the build's commit has its own. "
                f"Have the build install it and run that, or use a copy outside {root}."
            )


def _check_port(arm: Arm) -> None:
    for process in arm.processes:
        if process.command or not process.serves:
            continue
        words = " ".join([*arm.command, *arm.args, *arm.env.values(), *process.args, *process.env.values()])
        port, url = f"{{{process.role}.port}}", f"{{{process.role}.url}}"
        require(port in words or url in words, f"The command must be told where to listen: put {port} in it.")
