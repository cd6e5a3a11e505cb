"""The Python or conda environment that a program lies in, and what that holds."""

import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from tunegate.system import children

_SCRIPTS = Path(__file__).with_name("scripts")


class Contents(msgspec.Struct, kw_only=True, frozen=True):
    python: str
    packages: dict[str, str]  # versions, by name
    commits: dict[str, str] = {}  # of the packages that were installed from git
    torch_cuda: int | None  # the major version. 0 for a build without CUDA, and None without torch
    has_headers: bool
    bundled_nvcc: str  # of a toolkit that pip installed


def contents_of(python: Sequence[str], env: Mapping[str, str] | None = None, seconds: float = 60) -> Contents | None:
    """`python` may run in a container, which does not see our files. None if it does not answer."""
    try:
        return msgspec.json.decode(output_of([*python, "-c", _script("describe_install")], env, seconds), type=Contents)
    except msgspec.DecodeError:
        return None


def code_digest(python: Sequence[str]) -> str:
    """Of all its packages' code. Empty if it does not answer."""
    return output_of([*python, "-c", _script("digest_install")], None, 120).strip()[-16:]


def _script(name: str) -> str:
    # Without the working folder on its path, where another project may lie.
    return f"import sys; sys.path[:] = filter(None, sys.path)\n{(_SCRIPTS / f'{name}.py').read_text()}"


def in_its_environment(program: Path) -> Path:
    """Follows links, but not out of a venv, whose `python` is a link to the system's."""
    return program if (program.parent.parent / "pyvenv.cfg").is_file() else program.resolve()


def environment_of(program: Path) -> Path:
    return in_its_environment(program).parent.parent


def is_in_a_python_environment(program: Path) -> bool:
    """The system's packages say little of a program beside them, unless Python runs it."""
    if program.name.startswith("python") or _named_python(program):
        return True
    root = environment_of(program)
    return (root / "pyvenv.cfg").is_file() or ((root / "conda-meta").is_dir() and (root / "bin/python3").exists())


def python_of(program: Path) -> str:
    """Beside the program in an environment, and else on the script's first line."""
    beside = in_its_environment(program).with_name("python3")
    return str(beside) if beside.exists() else _named_python(program)


def _named_python(program: Path) -> str:
    if not (program.is_file() and os.access(program, os.R_OK)):
        return ""
    with program.open("rb") as file:
        named = re.match(rb"#!(\S*python[\d.]*)\s", file.readline(1000))
    return os.fsdecode(named[1]) if named else ""


def conda_packages(prefix: Path) -> dict[str, str]:
    """Each as VERSION=BUILD, since one version comes in several builds, such as for two BLAS libraries."""
    names = sorted(path.stem.rsplit("-", 2) for path in prefix.glob("conda-meta/*-*-*.json"))
    return {name: f"{version}={variant}" for name, version, variant in names}


def output_of(command: list[str], env: Mapping[str, str] | None, seconds: float) -> str:
    """Empty if the program fails to run."""
    try:
        return children.output(command, env, timeout=seconds).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""
