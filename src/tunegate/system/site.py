"""What differs between sites, read from TUNEGATE_* environment variables."""

import os
import re
import shlex
from collections.abc import Iterable
from pathlib import Path

from tunegate.errors import InputError, unknown

_PREFIX = "TUNEGATE_"
_NAMES = (
    "API_KEY ASSUME_IDLE BASELINES BUILD_MINUTES BUILDS_GB CACHE DOCKER GGUF LAUNCHER LOCKS MMLU_DIR MODELS RUNS TASKS "
    "TUNINGS"
)
_INSTALL = "TUNEGATE_INSTALL_"
ENGINE_GROUP = "tunegate.engines"


def engine_names() -> list[str]:
    """Of the adapters that are installed here."""
    from importlib.metadata import entry_points

    return sorted(entry_points(group=ENGINE_GROUP).names)


def check() -> None:
    """A mistyped variable would otherwise leave a default in force without a word."""
    engines = engine_names()
    known = [*(_PREFIX + name for name in _NAMES.split()), *map(install_variable, engines)]
    for name in os.environ:
        if name.startswith(_PREFIX) and not name.startswith(_INSTALL) and name not in known:
            raise unknown("environment variable", name, known)
    launcher()
    assume_idle()
    docker()
    builds_limit()
    build_minutes()


def path(name: str) -> Path | None:
    value = os.environ.get(_PREFIX + name)
    return Path(value).expanduser().absolute() if value else None


def install_variable(name: str) -> str:
    return _INSTALL + re.sub(r"\W", "_", name).upper()


def other_installs(names: Iterable[str]) -> list[str]:
    """The install variables that are set, other than the engines' own and those for `names`."""
    expected = set(map(install_variable, [*engine_names(), *names]))
    return [name for name, value in os.environ.items() if name.startswith(_INSTALL) and value and name not in expected]


def cache() -> Path:
    return path("CACHE") or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tunegate"


def builds_limit() -> float:
    """Of the cache of builds, in bytes."""
    return _number("BUILDS_GB", "gigabytes", "50") * 1e9


def build_minutes() -> float:
    """The longest that one install may take."""
    return _number("BUILD_MINUTES", "minutes", "240")


def _number(name: str, unit: str, default: str) -> float:
    value = os.environ.get(_PREFIX + name) or default
    if not value.replace(".", "", 1).isdecimal():
        raise InputError(f"{_PREFIX}{name} is a number of {unit}, such as {default}, not {value!r}.")
    return float(value)


def locks() -> Path:
    # Not TMPDIR, which differs between users and jobs that share the same GPUs.
    return path("LOCKS") or Path("/tmp/tunegate-locks")


def runs(root: Path) -> Path:
    return path("RUNS") or root / "runs"


def baselines(root: Path) -> Path:
    return path("BASELINES") or root / "baselines"


def suite_root() -> Path:
    """The nearest folder with a pytest configuration, as pytest finds its rootdir."""
    here = Path.cwd()
    names = ("pytest.toml", "pytest.ini", "pyproject.toml", "tox.ini", "setup.cfg")
    return next((f for f in (here, *here.parents) if any((f / name).is_file() for name in names)), here)


def launcher() -> str:
    name = os.environ.get("TUNEGATE_LAUNCHER") or ("slurm" if "SLURM_JOB_ID" in os.environ else "local")
    if name not in ("local", "slurm"):
        raise unknown("TUNEGATE_LAUNCHER", name, ("local", "slurm"))
    return name


def assume_idle() -> bool:
    """Whether a GPU may be used although NVML refuses to show that it is idle."""
    value = os.environ.get("TUNEGATE_ASSUME_IDLE") or "0"
    if value not in ("0", "1"):
        raise InputError(f"TUNEGATE_ASSUME_IDLE is 0 or 1, not {value!r}.")
    return value == "1"


def docker() -> list[str]:
    """The command that runs an install given as docker://IMAGE."""
    try:
        return shlex.split(os.environ.get("TUNEGATE_DOCKER", "")) or ["docker"]
    except ValueError as error:
        raise InputError(f"Cannot split TUNEGATE_DOCKER into words: {error}.") from error


def model(name: str) -> str:
    """A hub name, or the folder that stands for it under TUNEGATE_MODELS."""
    if name.startswith(("/", ".", "~")):
        return str(Path(name).expanduser().absolute())
    if (models := path("MODELS")) is None:
        return name
    if not models.is_dir():
        raise InputError(f"TUNEGATE_MODELS is {models}, which is not a folder.")
    return str(models / name) if (models / name).exists() else name
