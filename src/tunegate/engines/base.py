"""What every adapter provides, and its defaults."""

import os
import shutil
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import httpx

from tunegate.builds import cache, installers, isolation
from tunegate.engines import installs
from tunegate.engines.arguments import flags
from tunegate.engines.installs import Install
from tunegate.engines.models import check_model, folders_of
from tunegate.engines.scrapes import Scrape
from tunegate.errors import InputError, InvalidError, UnavailableError
from tunegate.model.arms import Settings
from tunegate.model.builds import IMAGE, Recipe, recipe_in
from tunegate.model.cases import Arm
from tunegate.readers.grammar import LogRule, LogSummary, summarise
from tunegate.system import site


class Engine(ABC):
    """An adapter needs `name`, `program`, `command` and `describe`. The rest has defaults."""

    name: ClassVar[str]
    program: ClassVar[str]
    is_python_package: ClassVar[bool] = False
    # Flags that tunegate sets: the port is its choice, and the served name proves whose server answers.
    own_flags: ClassVar[tuple[str, ...]] = ("--host", "--port", "--served-model-name")
    request_fields: ClassVar[dict[str, Any]] = {}  # added to every request that is not meant to use the cache
    load_fields: ClassVar[dict[str, Any]] = {}  # added to timed requests
    can_flush: ClassVar[bool] = False  # `flush` empties the prefix cache
    counts_cached_tokens: ClassVar[bool] = False  # so a reply without that count had no hit
    takes_served_name: ClassVar[bool] = True  # otherwise its listening socket proves whose server answers
    log_rules: ClassVar[Sequence[LogRule]] = ()
    host_variable: ClassVar[str] = ""  # without it, the engine asks the network for its own address
    key_variable: ClassVar[str] = ""  # holds the API key that the server demands
    running_series: ClassVar[str] = ""  # this and the next are names in its /metrics
    kv_use_series: ClassVar[str] = ""
    counter_series: ClassVar[tuple[str, ...]] = ()  # prefixes of those that `load_metrics` reads

    def source(self, arm: Arm) -> str:
        """The text that names the arm's build. Empty if that is left to PATH."""
        return installs.configured(arm)[1] or ""

    def recipe(self, arm: Arm) -> Recipe | None:
        """For a build that is installed into the cache."""
        return None if arm.url else recipe_in(installs.configured(arm)[1])

    def image(self, arm: Arm) -> str:
        """Empty unless the arm's install is docker://IMAGE."""
        _, place = installs.configured(arm)
        return place.removeprefix(IMAGE).rstrip("/") if place and place.startswith(IMAGE) else ""

    def prefix(self, arm: Arm, *, with_gpus: bool = False) -> list[str]:
        """What stands before the engine's command: the arm's own prefix, or else what runs its image."""
        if arm.prefix or not (image := self.image(arm)):
            return list(arm.prefix)
        gpus = ["--gpus", "all"] if with_gpus else []
        # Some images start the server by themselves, so their entry point is cleared.
        return [*site.docker(), "run", "--rm", *gpus, "--network", "host", "--ipc", "host", "--entrypoint=", image]

    def program_of(self, arm: Arm) -> str:
        return self.program

    def executable(self, arm: Arm) -> str:
        program = self.program_of(arm)
        _, place = installs.configured(arm)
        if self.image(arm) or (place is None and arm.prefix):
            return program
        if place is None:
            installed = shutil.which(program)
            return str(Path(installed).absolute()) if installed else program
        program = Path(program).name
        recipe = self.recipe(arm)
        path = cache.folder_of(recipe) if recipe else Path(place).expanduser().absolute()
        candidates = (path / "bin" / program, path / program)
        return str(
            next((candidate for candidate in candidates if candidate.is_file()), candidates[0] if recipe else path)
        )

    def folders(self, arm: Arm) -> list[Path]:
        """What the engine reads on this machine, beside its install and the hub's cache."""
        return [folder for model in self.models(arm) if model.startswith("/") for folder in folders_of(Path(model))]

    def scripts(self, arm: Arm) -> list[Path]:
        """Files that the program runs, which are as much of the build as the program is."""
        return []

    def clean_start(self, arm: Arm, others: Iterable[Arm] = ()) -> isolation.CleanStart:
        """How to start it so that it runs its own code. Raises if that cannot be done."""
        package = self.name if self.is_python_package else ""
        return isolation.clean_start(arm, self.executable(arm), package, others)

    def checks(self, arm: Arm) -> list[Callable[[], None]]:
        """Each takes seconds at most, fetches nothing, and raises if the arm cannot start."""
        return [
            partial(self._check_arguments, arm),
            partial(self._check_programs, arm),
            partial(self.check_model, arm),
            partial(self._check_drafts, arm),
        ]

    def _check_drafts(self, arm: Arm) -> None:
        for draft in self.draft_models(arm):
            check_model(site.model(draft))

    def fetch(self, arm: Arm) -> None:
        """Get what the first launch needs and the engine does not get by itself."""
        return

    def _check_arguments(self, arm: Arm) -> None:
        given = flags([*arm.args, *(arg for p in arm.processes if not p.command for arg in p.args)])
        if taken := [flag for flag in self.own_flags if flag in given]:
            raise InputError(f"Leave {taken[0]} out of an arm's arguments: tunegate sets it.")
        self.environment(arm)

    def _check_programs(self, arm: Arm) -> None:
        if prefix := self.prefix(arm):
            commands: list[Sequence[str]] = [prefix]
        else:
            commands = [process.command for process in arm.processes if process.command]
        # Behind a prefix, a path may exist only where the prefix leads.
        if not prefix or self.recipe(arm) or ("/" in self.executable(arm) and shutil.which(self.executable(arm))):
            self.check_install(arm)
        for program, *_ in commands:
            if not shutil.which(program, path=self.search_path(arm)):
                raise UnavailableError(f"{program} is not installed, or not on PATH. Install it, or extend PATH.")

    def check_install(self, arm: Arm) -> None:
        recipe, name = self.recipe(arm), Path(self.program_of(arm)).name
        if recipe and not cache.is_installed(recipe, name):
            installers.check(cache.anchored(recipe))
            return
        source, place = installs.configured(arm)
        program = shutil.which(self.executable(arm))
        if recipe and not program:
            raise InputError(f"The build {place} gave no runnable {name} in {cache.folder_of(recipe) / 'bin'}.")
        if place and not program:
            raise InputError(f"{source} is {place}, which holds no runnable {self.program_of(arm)}. Install it there.")
        if not (place or program or arm.install) and arm.command:
            raise UnavailableError(f"{arm.command[0]} was not found, or cannot be run. Correct the arm's command.")
        if not place and (arm.install or not program):
            raise UnavailableError(
                f"{self.name} was not found. Set {source} to its environment or program, or to {IMAGE}IMAGE."
            )
        if place and program:
            self.clean_start(arm)

    def check_model(self, arm: Arm) -> None:
        check_model(site.model(arm.model))

    def models(self, arm: Arm) -> list[str]:
        """Each as a hub name, or as a path on this machine."""
        return [site.model(model) for model in (arm.model, *self.draft_models(arm))]

    def install_cautions(self, arm: Arm, driver_cuda: int) -> list[str]:
        """What may stop or skew the installed engine on a GPU, each with its remedy."""
        program = None if self.prefix(arm) else shutil.which(self.executable(arm))
        if not (program and self.is_python_package):
            return []
        env = {**os.environ, "PATH": self.search_path(arm), **arm.env}
        if install := Install.beside(self.name, Path(program), env):
            return self.package_cautions(arm, install, driver_cuda)
        return [
            f"No Python beside {program} answered in time, so its CUDA, compiler and kernels were not checked. "
            "Name the engine's own environment as its install, and try again."
        ]

    def package_cautions(self, arm: Arm, install: Install, driver_cuda: int) -> list[str]:
        return []

    def model_identity(self, arm: Arm) -> str:
        """The model's name in a baseline, which must not depend on where a site keeps it."""
        return Path(arm.model).name if arm.model.startswith(("/", ".", "~")) else arm.model

    def draft_models(self, arm: Arm) -> list[str]:
        return []

    def search_path(self, arm: Arm) -> str:
        """PATH with the install first, since engines call tools from their own environment."""
        path = os.environ.get("PATH", os.defpath)
        return f"{Path(self.executable(arm)).parent}:{path}" if "/" in self.executable(arm) else path

    @abstractmethod
    def command(self, arm: Arm, address: tuple[str, str] | None, served_name: str) -> list[str]:
        """`address` is a host and a port, or None for a process that serves nothing."""

    def resolve_command(self, arm: Arm) -> list[str]:
        """A command that prints `RESOLVED {json}` and loads no weights."""
        raise InputError(f"{self.name} cannot resolve its arguments without starting.")

    def environment(self, arm: Arm) -> dict[str, str]:
        if arm.tunings:
            raise InputError(f"tunegate has no tuned defaults to inject into {self.name}.")
        return {}

    @abstractmethod
    def describe(self, arm: Arm, client: httpx.Client, log: Path | None) -> tuple[str, Settings]:
        """The version, and the resolved settings without those that change with every launch."""

    def asked(self, args: Sequence[str], env: Mapping[str, str], resolved: Settings) -> Settings:
        """The explicit values that can be read back, under their names in `resolved`."""
        return {}

    def read_log(self, log: Path | None) -> LogSummary:
        """Empty if there is no log, or no rule matches."""
        summary = summarise(log, {self.name: self.log_rules}) if log else None
        return summary or LogSummary(self.name)

    def log_problems(self, arm: Arm, log: Path) -> list[str]:
        return []

    def flush(self, client: httpx.Client) -> None:
        """Empty the prefix cache."""
        return

    def load_metrics(self, scrapes: Sequence[Scrape], settings: Settings) -> dict[str, float]:
        """From /metrics before, during and after a load."""
        return {}

    def spread_over(self, gpus: int) -> list[str]:
        """The arguments that use so many GPUs, for `tunegate init`."""
        return []

    def highlights(self, settings: Settings) -> list[str]:
        """What explains this engine's speed when it is the reference."""
        return []


def until_flushed(attempt: Callable[[], bool]) -> None:
    """An engine refuses while the last requests drain."""
    deadline = time.monotonic() + 30
    while not attempt():
        if time.monotonic() > deadline:
            raise InvalidError("The engine refused to flush its prefix cache for 30 s: it is still busy.")
        time.sleep(0.2)
