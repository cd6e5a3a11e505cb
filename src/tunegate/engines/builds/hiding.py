"""Refuses an arm that may run today's code in place of its build's. All builds would then be one."""

import os
import re
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from tunegate.engines import installs
from tunegate.errors import InputError
from tunegate.system import children

# Many projects install these by mistake, and no server runs from them.
_INCIDENTAL = ("test", "tests", "conftest", "setup", "docs", "examples", "benchmarks", "scripts", "tools")
_FIND = """
import sys
from importlib.util import find_spec
for spec in map(find_spec, sys.argv[1:]):
    print("\\norigin:", (spec.origin or next(iter(spec.submodule_search_locations or ()), "")) if spec else "")
"""


def check_no_package_hidden(program: Path, own_env: Mapping[str, str], folders: Iterable[Path] = ()) -> None:
    """`folders` are those that the program may search before its environment, as it does those of PYTHONPATH."""
    if not installs.is_in_a_python_environment(program):
        return
    searched = [*folders, *_python_path({**os.environ, **own_env})]
    sources = [found for folder in searched for found in _sources_in(folder)]
    installed = _installed(installs.python_of(program), [name for name, _ in sources])
    for name, source in sources:
        origin = installed.get(name)
        # A folder without __init__.py hides only its like.
        if origin and origin.resolve() != source.resolve() and (source.is_file() or origin.is_dir()):
            raise InputError(
                f"{source} may hide the build's own {name}, and the build would then not be measured. "
                "It must not lie in the working folder, in PYTHONPATH, or beside a script of the command."
            )


def check_engine_not_inherited(program: Path, package: str) -> None:
    """A copy on PYTHONPATH must be shown to be the install's own, as it is after `pip install -e`."""
    sources = (dict(_sources_in(folder)).get(package) for folder in _python_path(os.environ))
    if not (taken := next((source for source in sources if source and source.is_file()), None)):
        return
    own = _installed(installs.python_of(program), [package]).get(package)
    if not own or own.resolve() != taken.resolve():
        raise InputError(
            f"{taken} may hide the build's own {package}, and the build would then not be measured. "
            "Take it out of PYTHONPATH. To run that copy, set PYTHONPATH in the arm's env."
        )


def _python_path(env: Mapping[str, str]) -> list[Path]:
    return [Path(folder) for folder in env["PYTHONPATH"].split(os.pathsep)] if env.get("PYTHONPATH") else []


def _sources_in(folder: Path) -> Iterator[tuple[str, Path]]:
    """Of two with one name, the one that Python takes."""
    sources = {path.parent.name: path.parent for path in folder.glob("*/*.py")}
    sources |= {path.stem: path for path in folder.glob("*.py")}
    sources |= {path.parent.name: path for path in folder.glob("*/__init__.py")}
    for name in sorted(sources.keys() - {*_INCIDENTAL, *sys.stdlib_module_names}):
        if name.isidentifier() and not name.startswith("__"):
            yield name, sources[name]


def _installed(python: str, names: list[str]) -> dict[str, Path]:
    if not (python and names):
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


def check_not_versioned(scripts: Iterable[Path], checkout: Path) -> None:
    """`checkout` is the commit that a build was made from."""
    for script in map(Path.resolve, scripts):
        root = next((folder for folder in script.parents if (folder / ".git").exists()), None)
        if root and root != checkout.resolve() and (checkout / script.relative_to(root)).is_file():
            raise InputError(
                f"The command runs today's {script.relative_to(root)}, and the build's commit has its own. "
                f"Have the build install it and run that, or use a copy outside {root}."
            )
