"""The GPU job: the base branch's harness, run in strict mode on what a pull request brings."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tunegate import site
from tunegate.errors import InputError, TunegateError
from tunegate.files import write_atomically
from tunegate.gate.config import Config


def measure(config: Config, marker: str, run: Path, head: Path, base: Path, options: list[str]) -> int:
    """`head` and `base` are checkouts of the pull request and of the commit that it branched from."""
    if head.resolve() != Path.cwd() and not (config.under_test or config.build):
        raise InputError("Nothing of the pull request would be tested: set `under_test` or `build` in ci/gate.toml.")
    for name in config.under_test:
        source = head / name
        if not source.is_file() or not source.resolve().is_relative_to(head.resolve()):
            raise InputError(f"{name} is under test, and is not a file inside the pull request's checkout.")
        if source.resolve() != Path(name).resolve():
            write_atomically(Path(name), source.read_bytes())
    with tempfile.TemporaryDirectory(prefix="tunegate-builds-") as builds:
        env = dict(os.environ)
        for name, checkout in {"base": base, "head": head}.items() if config.build else ():
            env[site.install_variable(name)] = target = f"{builds}/{name}"
            if _call([*config.build, str(checkout.resolve()), target], env):
                raise TunegateError(f"The {name} commit did not build: see the output above.")
        pytest = [sys.executable, "-m", "pytest", "-m", marker, "--tunegate-strict", f"--tunegate-run={run}"]
        return _call([*pytest, *options, *config.tests], env)


def _call(command: list[str], env: dict[str, str]) -> int:
    try:
        process = subprocess.Popen(command, env=env)
    except OSError as error:
        raise InputError(f"Cannot run {command[0]}: {error.strerror}.") from error
    with process:
        try:
            return process.wait()
        finally:
            # A cancelled job signals this process alone.
            process.terminate()
            process.wait()
