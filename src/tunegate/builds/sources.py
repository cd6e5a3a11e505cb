"""The local source files that a command runs. They are part of its build, since no install brings them back."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

SCRIPT_SUFFIXES = (".py", ".sh", ".js", ".mjs", ".ts", ".jar", ".rb", ".pl", ".lua", ".jl")
_LONGEST_MODULE_NAME = 60
_MAX_READ_BYTES = 2**20
_IMPORT = re.compile(r"^[ \t]*(?:from[ \t]+(\w+)|import[ \t]+([\w., \t]+))", re.MULTILINE)
_APPLICATION = re.compile(r"([\w.]+):\w+")  # as in `uvicorn app:app`
_SHELL_WORD = re.compile(r"[\w./:-]+")


def named_scripts(words: Sequence[str]) -> list[Path]:
    # Path.is_file raises on a word that is too long for a name.
    files = [Path(word) for word in words if os.path.isfile(word)]  # noqa: PTH113
    return [path for path in files if path.suffix in SCRIPT_SUFFIXES or os.access(path, os.X_OK)]


def sources_of(words: Sequence[str], program: Path | None) -> list[Path]:
    """The scripts and modules that `words` name, and then the local files that those or the program run in turn."""
    scripts, modules = named_scripts(words), _named_modules(words)
    sources = [*scripts, *modules]
    # Each goes with the folder in which Python looks for its imports.
    unread = [(script, script.resolve().parent) for script in scripts] + [(module, Path()) for module in modules]
    if program:
        unread.append((program, program.resolve().parent))
    seen = {path.resolve() for path, _ in unread}
    while unread:
        for path, folder in _run_by(*unread.pop()):
            if path.resolve() not in seen:
                seen.add(path.resolve())
                sources.append(path)
                unread.append((path, folder))
    return sources


def _named_modules(words: Sequence[str]) -> list[Path]:
    names = [name for flag, name in pairwise(words) if flag == "-m"]
    names += [match[1] for word in words if (match := _APPLICATION.fullmatch(word))]
    return [path for name in names for path in _module_files(name, Path())]


def _module_files(module: str, folder: Path) -> list[Path]:
    """What Python would take from the folder: a file, or a whole package."""
    package = module.partition(".")[0]
    if not package.isidentifier() or len(package) > _LONGEST_MODULE_NAME:
        return []
    paths = [folder / f"{package}.py", *sorted((folder / package).rglob("*.py"))]
    return [path for path in paths if path.is_file()]


def _run_by(source: Path, folder: Path) -> Iterator[tuple[Path, Path]]:
    if source.suffix == ".py":
        for package, listed in _IMPORT.findall(text_of(source)):
            for name in (package or listed).replace(",", " ").split():
                for path in _module_files(name, folder):
                    yield path, folder
    elif source.suffix == ".sh":
        words = _SHELL_WORD.findall(text_of(source))
        # What is left of "$(dirname "$0")/serve.py" is a path from the script's own folder.
        beside = [f"{folder}/{word}" for word in words]
        for script in named_scripts([word for word in (*words, *beside) if word.endswith(SCRIPT_SUFFIXES)]):
            yield script, script.resolve().parent
        for module in _named_modules(words):
            yield module, Path()


def text_of(source: Path) -> str:
    with suppress(OSError):
        if source.is_file():
            with source.open("rb") as file:
                return file.read(_MAX_READ_BYTES).decode("utf-8-sig", errors="replace")
    return ""
