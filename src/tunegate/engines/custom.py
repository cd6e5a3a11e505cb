"""Any OpenAI-compatible program, started by the arm's own command."""

from pathlib import Path

import httpx

from tunegate.builds import shells
from tunegate.engines.base import Engine
from tunegate.model.arms import Settings
from tunegate.model.cases import Arm
from tunegate.model.fields import require


class Custom(Engine):
    name = "custom"
    program = ""  # the command's first word
    own_flags = ()
    takes_served_name = False

    def check_arguments(self, arm: Arm) -> None:
        for process in arm.processes:
            if process.command:
                continue
            args = [*arm.args, *process.args]
            words = " ".join([*arm.command, *args, *arm.env.values(), *process.env.values()])
            port, url = f"{{{process.role}.port}}", f"{{{process.role}.url}}"
            is_told = port in words or url in words
            require(is_told or not process.serves, f"The command must be told where to listen: put {port} in it.")
            shells.check_passed_on([self.executable(arm), *arm.command[1:]], args)
        super().check_arguments(arm)

    def check_model(self, arm: Arm) -> None:
        """The model is only a name here: the command says what to load."""

    def models(self, arm: Arm) -> list[str]:
        return []

    def folders(self, arm: Arm) -> list[Path]:
        return [Path(arm.model)] if arm.model.startswith("/") else []

    def command(self, arm: Arm, address: tuple[str, str] | None, served_name: str) -> list[str]:
        return shells.with_arguments([self.executable(arm), *arm.command[1:]], arm.args)

    def describe(self, arm: Arm, client: httpx.Client, log: Path | None) -> tuple[str, Settings]:
        return "", {}
