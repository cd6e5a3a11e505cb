"""Starts a build where today's code cannot take the place of its own. All builds would then be one.

Python looks in the working folder and in PYTHONPATH before its environment. Where one of those has a package that the
build has too, the arm gets a clean folder in its place, with links to all the rest.
"""

import hashlib
import os
import re
import subprocess
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from tunegate.builds import environments, sources
from tunegate.builds.files import PATH_IN_A_WORD
from tunegate.errors import InputError, StorageError
from tunegate.model.builds import recipe_in
from tunegate.model.cases import Arm
from tunegate.system import children, site

# Many projects install these by mistake, and no server runs from them.
_INCIDENTAL = ("test", "tests", "conftest", "setup", "docs", "examples", "benchmarks", "scripts", "tools")
_FIND = """
import sys
from importlib.util import find_spec
for spec in map(find_spec, sys.argv[1:]):
    print("\\norigin:", (spec.origin or next(iter(spec.submodule_search_locations or ()), "")) if spec else "")
"""

_Packages = dict[str, Path]  # by name, the file or the folder that Python would take


@dataclass(frozen=True)
class CleanStart:
    """By default, an arm starts as it is."""

    folder: Path | None = None
    left_out: tuple[str, ...] = ()  # of the working folder
    env: Mapping[str, str] = field(default_factory=dict)

    def anchored(self, word: str) -> str:
        """With absolute paths for those that the clean folder has no link for."""

        def anchor(path: re.Match[str]) -> str:
            first = path[0].removeprefix("./").partition("/")[0]
            is_lost = first == ".." or (first in self.left_out and not path[0].isidentifier())
            return f"{Path.cwd()}/{path[0]}" if is_lost else path[0]

        return PATH_IN_A_WORD.sub(anchor, word) if self.folder else word


def clean_start(arm: Arm, program: str, package: str = "", others: Iterable[Arm] = ()) -> CleanStart:
    """`package` is the engine's, if it is one. `others` are the arms of the case."""
    install = arm.source
    inherited = [] if "PYTHONPATH" in arm.env else _python_path(os.environ)
    own_path = _python_path(arm.env)
    if not (arm.command or recipe_in(install)):
        # An arm that names no install may mean to run a checkout.
        return _start_without({package: Path(program)}, inherited) if package and arm.install else CleanStart()
    scripts = sources.named_scripts([*arm.command[1:], *arm.args]) if arm.command else []
    searched = [Path(), *inherited, *own_path, *(script.resolve().parent for script in scripts)]
    python = _python_in(arm, program)
    # Without an install, only what sets an arm apart says that it is not to run the checkout.
    rivals = [] if install else [other for other in others if other.command]
    own: _Packages = {}
    if install or any(_python_in(other) != _python_in(arm) for other in rivals):
        own = _installed(python if install else _python_in(arm), searched)
    if install:
        _refuse_hidden(own, own_path, "Take it out of the arm's PYTHONPATH.")
    elif own or any(other.env.get("PYTHONPATH") != arm.env.get("PYTHONPATH") for other in rivals):
        for folder in reversed(own_path):
            own |= _packages_in(folder)
    start = _start_without(own, inherited, Path())
    for script in scripts:
        # Python looks beside the real script, whichever link leads to it.
        _refuse_hidden(own, [script.resolve().parent], f"Move {script} elsewhere, or run it with -m.")
        if any(script.resolve().is_relative_to(Path(name).resolve()) for name in start.left_out):
            raise InputError(f"{script} is today's copy of a file of the build. Run it with -m.")
    return start


def _python_in(arm: Arm, program: str = "") -> str:
    """Of the first program that is given by its path, and lies in a Python environment."""
    for path in [program, *PATH_IN_A_WORD.findall(" ".join(arm.words))]:
        if "/" in path and os.access(path, os.X_OK) and environments.is_in_a_python_environment(Path(path)):
            return environments.python_of(Path(path))
    return ""


def _start_without(own: _Packages, python_path: list[Path], working_folder: Path | None = None) -> CleanStart:
    cleaned = [_without(_hiders(own, folder), folder) for folder in python_path]
    env = {}
    left_out = _hiders(own, working_folder) if working_folder else ()
    if cleaned != [folder.absolute() for folder in python_path] or (python_path and left_out):
        env["PYTHONPATH"] = os.pathsep.join(map(str, cleaned))
    return CleanStart(_without(left_out, Path()) if left_out else None, left_out, env)


def _refuse_hidden(own: _Packages, folders: Iterable[Path], remedy: str) -> None:
    for folder in folders:
        for name in _hiders(own, folder):
            raise InputError(
                f"{folder / name} may hide the build's own {name.removesuffix('.py')}, "
                f"and the build would then not be measured. {remedy}"
            )


def _hiders(own: _Packages, folder: Path) -> tuple[str, ...]:
    """The names of the files and folders in it that Python would take in place of `own`."""
    hiders = []
    for name, source in _packages_in(folder).items():
        origin = own.get(name)
        # A folder without __init__.py hides only its like.
        if origin and origin.resolve() != source.resolve() and (source.is_file() or origin.is_dir()):
            hiders += [entry for entry in (name, f"{name}.py") if (folder / entry).exists()]
    return tuple(hiders)


def _without(names: tuple[str, ...], folder: Path) -> Path:
    """It stays, in the cache that all nodes share, since the engine may write files into it."""
    folder = folder.absolute()
    if not names:
        return folder
    clean = site.cache() / "clean" / hashlib.sha256(os.fsencode(f"{folder} {names}")).hexdigest()[:12]
    try:
        clean.mkdir(parents=True, exist_ok=True)
        for entry in folder.iterdir():
            if entry.name not in names:
                with suppress(FileExistsError):
                    (clean / entry.name).symlink_to(entry)
    except OSError as error:
        raise StorageError(f"Cannot make {clean}: {error.strerror}. Set TUNEGATE_CACHE.") from error
    return clean


def _python_path(env: Mapping[str, str]) -> list[Path]:
    return [Path(folder) for folder in env["PYTHONPATH"].split(os.pathsep)] if env.get("PYTHONPATH") else []


def _packages_in(folder: Path) -> _Packages:
    found = {path.parent.name: path.parent for path in folder.glob("*/*.py")}
    found |= {path.stem: path for path in folder.glob("*.py")}
    found |= {path.parent.name: path for path in folder.glob("*/__init__.py")}
    names = sorted(found.keys() - {*_INCIDENTAL, *sys.stdlib_module_names})
    return {name: found[name] for name in names if name.isidentifier() and not name.startswith("__")}


def _installed(python: str, folders: Iterable[Path]) -> _Packages:
    """Those of its own that have a namesake in the folders."""
    names = sorted({name for folder in folders for name in _packages_in(folder)}) if python else []
    if not names:
        return {}
    try:
        answer = children.output([python, "-I", "-c", _FIND, *names], timeout=60)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise InputError(f"{python} did not say which packages it has: {error}.") from error
    # Marked, since an environment may print a greeting of its own.
    origins = re.findall(r"^origin: (.*)$", answer.stdout, re.MULTILINE)
    if len(origins) != len(names):
        cause = answer.stderr.strip().rpartition("\n")[2] or f"it ended with status {answer.returncode}"
        raise InputError(f"{python} did not say which packages it has: {cause}.")
    return {name: Path(origin) for name, origin in zip(names, origins, strict=True) if origin}
