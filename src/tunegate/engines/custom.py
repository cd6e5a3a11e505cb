"""Any OpenAI-compatible program, started by the arm's own command."""

import os
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path

import httpx

from tunegate.engines import installs
from tunegate.engines.base import Engine
from tunegate.engines.builds import cache, hiding
from tunegate.model.cases import Arm
from tunegate.model.fields import require
from tunegate.model.records import Settings

_SCRIPT_SUFFIXES = (".py", ".sh", ".js", ".mjs", ".ts", ".jar", ".rb", ".pl", ".lua", ".jl")
_LONGEST_MODULE_NAME = 60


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
        return [*_named_scripts(arm), *_module_sources(arm)]

    def build_stamp(self, arm: Arm) -> object:
        """An upgrade in place leaves an environment's `python` as it was."""
        program = Path(self.executable(arm))
        root = installs.environment_of(program)
        is_python = program.is_absolute() and not self.recipe(arm) and installs.is_in_a_python_environment(program)
        packages = sorted(path.name for path in root.glob("lib/*/site-packages/*.dist-info")) if is_python else []
        return [super().build_stamp(arm), packages]

    def _check_not_hidden(self, arm: Arm, program: Path) -> None:
        # Whatever the command is, since a wrapper or uvicorn also searches the working folder.
        folders = [Path(), *(script.resolve().parent for script in _named_scripts(arm))]
        hiding.check_no_package_hidden(program, arm.env, folders)
        if (recipe := self.recipe(arm)) and recipe.kind == "git":
            hiding.check_not_versioned(self.scripts(arm), cache.checkout_of(recipe))

    def command(self, arm: Arm, address: tuple[str, str] | None, served_name: str) -> list[str]:
        return [self.executable(arm), *arm.command[1:], *arm.args]

    def describe(self, arm: Arm, client: httpx.Client, log: Path | None) -> tuple[str, Settings]:
        return "", {}


def _named_scripts(arm: Arm) -> list[Path]:
    # Path.is_file raises on a word that is too long for a name.
    files = [Path(word) for word in (*arm.command[1:], *arm.args) if os.path.isfile(word)]  # noqa: PTH113
    return [path for path in files if path.suffix in _SCRIPT_SUFFIXES or os.access(path, os.X_OK)]


def _module_sources(arm: Arm) -> list[Path]:
    modules = [name for flag, name in pairwise((*arm.command[1:], *arm.args)) if flag == "-m"]
    return [path for module in modules for path in _local_sources(module)]


def _local_sources(module: str) -> list[Path]:
    """What `python -m` would take from the working folder: a file, or a whole package."""
    package = module.partition(".")[0]
    if not package.isidentifier() or len(package) > _LONGEST_MODULE_NAME:
        return []
    return [path for path in (Path(f"{package}.py"), *sorted(Path(package).rglob("*.py"))) if path.is_file()]


def _check_port(arm: Arm) -> None:
    for process in arm.processes:
        if process.command or not process.serves:
            continue
        words = " ".join([*arm.command, *arm.args, *arm.env.values(), *process.args, *process.env.values()])
        port, url = f"{{{process.role}.port}}", f"{{{process.role}.url}}"
        require(port in words or url in words, f"The command must be told where to listen: put {port} in it.")
