"""Installs a recipe into a folder."""

import asyncio
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path

from tunegate.builds import git, limits, logins
from tunegate.errors import InputError, UnavailableError
from tunegate.model.builds import Recipe
from tunegate.readers.logs import failure_cause
from tunegate.system import children, site
from tunegate.system.files import shown

CHECKOUT = "checkout"


def check(recipe: Recipe) -> None:
    """Raises if an anchored recipe is sure not to install. It downloads nothing."""
    if recipe.kind == "conda" and not find_spec("rattler"):
        raise UnavailableError(
            "A build from conda-forge, such as the built-in llama.cpp, needs tunegate's `cpu` extra. "
            "Install that, or name a build of your own in the engine's TUNEGATE_INSTALL_ variable."
        )
    if recipe.kind == "git":
        if not shutil.which(recipe.words[1]):
            raise InputError(f"The build command {recipe.words[1]} was not found, or is not executable.")
        repository, _, revision = recipe.words[0].rpartition("@")
        git.check_revision(repository, revision)


def install(recipe: Recipe, target: Path, log: Path) -> str:
    """Gives the commit, if the recipe has one."""
    if recipe.kind == "conda":
        _from_conda_forge(recipe.words, target)
        return ""
    if recipe.kind == "pypi":
        _run([sys.executable, "-m", "venv", target], log)
        _run([target / "bin/python", "-m", "pip", "install", "--no-input", *recipe.words], log)
        return ""
    repository, _, revision = recipe.words[0].rpartition("@")
    # It stays, since a build may point into it.
    checkout = target.with_name(CHECKOUT)
    commit = git.check_out(repository, revision, checkout)
    _run([*recipe.words[1:], checkout, target], log, logins.environment(repository))
    return commit


def _run(command: Sequence[str | Path], log: Path, env: Mapping[str, str] | None = None) -> None:
    try:
        with children.Child(command, env, log=log, grace=10) as child:
            status = child.result(limits.seconds_left())
    except subprocess.TimeoutExpired:
        raise limits.exceeded() from None
    except OSError as error:
        raise InputError(f"Cannot run {command[0]}: {error.strerror}.") from error
    if status:
        raise InputError(
            f"{Path(command[0]).name} exited with status {status}. From {shown(log)}:\n{failure_cause(log)}"
        )


def _from_conda_forge(packages: Sequence[str], prefix: Path) -> None:
    import rattler

    async def solve_and_install(downloads: Path) -> None:
        records = await rattler.solve(
            ["conda-forge"],
            [re.sub(r"==?([^=]+)=?", r" ==\1 ", package, count=1).strip() for package in packages],
            gateway=rattler.Gateway(cache_dir=site.cache() / "conda-index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, cache_dir=downloads, show_progress=sys.stderr.isatty())

    with tempfile.TemporaryDirectory(dir=prefix.parent, ignore_cleanup_errors=True) as downloads:
        try:
            asyncio.run(asyncio.wait_for(solve_and_install(Path(downloads)), limits.seconds_left()))
        except TimeoutError:
            raise limits.exceeded() from None
        except Exception as error:  # rattler's errors have no common root
            raise InputError(f"conda-forge did not give {packages[0]}: {str(error).strip()[:500]}") from error
