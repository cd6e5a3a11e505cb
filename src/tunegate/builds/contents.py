"""What an installed build holds: its packages, its commit, and a digest of its program."""

import re
import shutil
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from tunegate.builds import cache
from tunegate.engines import installs, shells
from tunegate.engines.base import Engine
from tunegate.model.builds import IMAGE, Build, recipe_in
from tunegate.model.cases import Arm

# As in 0.32.1.dev5+g1a2b3c4d5 and b9222-1a2b3c4.
_COMMIT_IN_VERSION = re.compile(r"(?:[+.]g|^b\d+-)([0-9a-f]{7,40})\b")


def build_of(engine: Engine, arm: Arm) -> Build:
    """All that is known before the engine starts."""
    prefix = engine.prefix(arm)
    if not prefix:
        return _on_this_machine(engine, arm)
    build = Build(source="", digest=scripts_digest(engine, arm))
    if engine.image(arm):
        build = replace(build, source="" if arm.prefix else f"{IMAGE}{engine.image(arm)}")
        return _with_python(build, [*prefix, "python3"], engine) if engine.is_python_package else build
    if "/" not in engine.executable(arm):
        return build
    # A prefix may lead elsewhere, so this names no source. A change here is still a change.
    here = _on_this_machine(engine, arm)
    return replace(build, packages=here.packages, code=here.code or here.digest)


def _on_this_machine(engine: Engine, arm: Arm) -> Build:
    program = Path(shutil.which(engine.executable(arm)) or engine.executable(arm))
    build = Build(source=str(program), packages=conda_packages(installs.environment_of(program)))
    if engine.is_python_package or installs.is_in_a_python_environment(program):
        build = _with_python(build, [installs.python_of(program)], engine)
    if recipe := recipe_in(engine.source(arm)):
        commit = cache.commit_of(recipe) if recipe.kind == "git" else build.commit
        return replace(build, source=str(cache.anchored(recipe)), commit=commit, digest=scripts_digest(engine, arm))
    libraries = sorted(program.resolve().parent.glob("lib*.so*"))
    scripts = engine.scripts(arm)
    is_a_wrapper = not build.code and bool(scripts or shells.only_starts_another(program.name) or _is_a_script(program))
    return replace(build, digest=installs.digest_of([program, *libraries, *scripts]), is_a_wrapper=is_a_wrapper)


def _is_a_script(program: Path) -> bool:
    with suppress(OSError), program.open("rb") as file:
        return file.read(2) == b"#!"
    return False


def _with_python(build: Build, python: list[str], engine: Engine) -> Build:
    if not (contents := installs.contents_of(python)):
        return build
    packages, commit = contents.packages | build.packages, contents.commits.get(engine.name, "")
    return replace(build, packages=packages, commit=commit, code=installs.code_digest(python))


def scripts_digest(engine: Engine, arm: Arm) -> str:
    """Of the part of a build that no install brings back. Empty if it has none."""
    recipe = engine.recipe(arm)
    scripts = [*engine.scripts(arm), *(cache.build_scripts(recipe) if recipe else ())]
    return installs.digest_of(scripts) if scripts else ""


def with_version(build: Build, version: str) -> Build:
    """With what the running engine has said of itself."""
    named = _COMMIT_IN_VERSION.search(version)
    return replace(build, version=version, commit=build.commit or (named[1] if named else ""))


def conda_packages(prefix: Path) -> dict[str, str]:
    """Each as VERSION=BUILD, since one version comes in several builds, such as for two BLAS libraries."""
    names = sorted(path.stem.rsplit("-", 2) for path in prefix.glob("conda-meta/*-*-*.json"))
    return {name: f"{version}={variant}" for name, version, variant in names}
