"""What an engine's Python environment holds, and the tools that it would compile its kernels with."""

import hashlib
import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from tunegate.model.builds import recipe_in
from tunegate.model.cases import Arm
from tunegate.system import children, site

SCRIPT_SUFFIXES = (".py", ".sh", ".js", ".mjs", ".ts", ".jar", ".rb", ".pl", ".lua", ".jl")
_SCRIPTS = Path(__file__).with_name("scripts")
_SYSTEM_TOOLKIT = "/usr/local/cuda"
_SECONDS = 5


class Contents(msgspec.Struct, kw_only=True, frozen=True):
    python: str
    packages: dict[str, str]  # versions, by name
    commits: dict[str, str] = {}  # of the packages that were installed from git
    torch_cuda: int | None  # the major version. 0 for a build without CUDA, and None without torch
    has_headers: bool
    bundled_nvcc: str  # of a toolkit that pip installed


@dataclass(frozen=True)
class Install:
    engine: str
    contents: Contents
    env: Mapping[str, str]  # as the engine would get it

    @classmethod
    def beside(cls, engine: str, program: Path, env: Mapping[str, str]) -> "Install | None":
        """None if the program is no Python script, or its Python does not answer."""
        contents = contents_of([python_of(program)], env, _SECONDS)
        return cls(engine, contents, env) if contents else None

    def which(self, program: str) -> str:
        return shutil.which(program, path=self.env.get("PATH")) or ""

    def system_nvcc(self) -> str:
        """Engines take it before one that came with their packages, however old it is."""
        home = self.env.get("CUDA_HOME") or self.env.get("CUDA_PATH")
        if home:
            return self.which(f"{home}/bin/nvcc")
        return self.which("nvcc") or self.which(f"{_SYSTEM_TOOLKIT}/bin/nvcc")

    def toolchain_cautions(self, driver_cuda: int, nvcc: str) -> Iterator[str]:
        """`driver_cuda` is 0 if there is no driver to ask. `nvcc` is the one that the engine would take, if any."""
        needed = self.contents.torch_cuda
        if not needed:
            yield (
                f"{self.engine}'s environment ({self.contents.python}) has no torch for CUDA, so it cannot use a GPU. "
                "Install the engine's GPU build."
            )
        elif 0 < driver_cuda < needed:
            yield (
                f"{self.engine}'s torch needs CUDA {needed}, and the driver runs up to CUDA {driver_cuda}. "
                "Upgrade the NVIDIA driver."
            )
        release = re.search(r"release (\d+)", _output([nvcc, "--version"], self.env)) if nvcc and needed else None
        if nvcc and needed and (not release or int(release[1]) != needed):
            yield (
                f"{self.engine} would compile with {nvcc} ({f'CUDA {release[1]}' if release else 'it does not run'}), "
                f"and its torch needs CUDA {needed}. Install that toolkit, and set CUDA_HOME to it."
            )
        if not self.which(self.env.get("CXX") or "c++"):
            yield f"{self.engine} compiles kernels as it starts, and there is no C++ compiler. Install g++."
        if not self.contents.has_headers:
            yield (
                f"{self.engine} compiles kernels as it starts, and {self.contents.python} has no Python.h. "
                "Install its headers, such as Debian's python3-dev."
            )


def configured(arm: Arm) -> tuple[str, str | None]:
    """Where the arm's install is set, and its value."""
    if arm.install and ("/" in arm.install or recipe_in(arm.install)):
        return "The arm's install", arm.install
    variable = site.install_variable(arm.install or arm.engine)
    return variable, os.environ.get(variable) or None


def contents_of(python: Sequence[str], env: Mapping[str, str] | None = None, seconds: float = 60) -> Contents | None:
    """`python` may run in a container, which does not see our files. None if it does not answer."""
    try:
        return msgspec.json.decode(_output([*python, "-c", _script("describe_install")], env, seconds), type=Contents)
    except msgspec.DecodeError:
        return None


def code_digest(python: Sequence[str]) -> str:
    """Of all its packages' code. Empty if it does not answer."""
    return _output([*python, "-c", _script("digest_install")], None, 120).strip()[-16:]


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


def digest_of(files: Iterable[Path]) -> str:
    whole = hashlib.sha256()
    for path in files:
        if path.is_file():
            with path.open("rb") as file:
                whole.update(hashlib.file_digest(file, "sha256").digest())
    return whole.hexdigest()[:16]


def _output(command: list[str], env: Mapping[str, str] | None, seconds: float = _SECONDS) -> str:
    """Empty if the program fails to run."""
    try:
        return children.output(command, env, timeout=seconds).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""
