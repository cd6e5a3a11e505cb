"""Refuses a command that would run the working folder's code in place of its build's. All builds would then be one."""

import subprocess
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from tunegate import children
from tunegate.errors import InputError

# Many projects install these by mistake, and no server runs from them.
_INCIDENTAL = ("test", "tests", "conftest", "setup", "docs", "examples", "benchmarks", "scripts", "tools")
_FIND = (
    "import sys; sys.path[:] = filter(None, sys.path)\n"
    "from importlib.util import find_spec\n"
    "for name in sys.argv[1:]: print(getattr(find_spec(name), 'origin', None) or '')"
)


def check_no_package_hidden(python: str, folder: Path, env: Mapping[str, str]) -> None:
    """`folder` is the one that Python searches first: the script's, or with -m the working folder."""
    sources = {path.stem: path for path in folder.glob("*.py")}
    sources |= {path.parent.name: path for path in folder.glob("*/__init__.py")}
    names = sorted(n for n in sources.keys() - {*_INCIDENTAL, *sys.stdlib_module_names} if n.isidentifier())
    names = [name for name in names if not name.startswith("__")]
    if not names:
        return
    try:
        origins = children.output([python, "-c", _FIND, *names], env, timeout=60).stdout.splitlines()
    except (OSError, subprocess.TimeoutExpired) as error:
        raise InputError(f"{python} did not say which packages it has: {error}.") from error
    for name, origin in zip(names, origins, strict=False):
        if origin and Path(origin).resolve() != sources[name].resolve():
            raise InputError(
                f"{sources[name]} hides the build's own {name}, so the build would not be measured. "
                "Start Python with -P, or run from another folder."
            )


def check_not_versioned(scripts: Iterable[Path], checkout: Path) -> None:
    """`checkout` is the commit that a build was made from."""
    for script in map(Path.resolve, scripts):
        root = next((folder for folder in script.parents if (folder / ".git").exists()), None)
        if root and root != checkout.resolve() and (checkout / script.relative_to(root)).is_file():
            raise InputError(
                f"The command runs today's {script.relative_to(root)}, and the build's commit has its own. "
                "Have the build install it and run that, or use a copy outside the repository."
            )
