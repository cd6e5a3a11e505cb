"""Files that a command writes where the user says. None may take the place of a measurement, or of an input."""

import os
from collections.abc import Iterable
from pathlib import Path

import msgspec

from tunegate.errors import InputError, StorageError
from tunegate.model.baselines import Baseline
from tunegate.store import format1
from tunegate.store.runs import PROFILE
from tunegate.system import site
from tunegate.system.files import write_atomically
from tunegate.system.lines import json_in

_OF_A_CASE = (".launch.json", ".invalid.json", ".replies.jsonl", ".log", "demands.json", format1.KEPT_CASE)
_OF_THE_NIGHTS = ("history.csv", "reported.json")


class _AnyBaseline(msgspec.Struct):
    """The keys that tell a baseline, wherever it is kept."""

    case: str
    launches: msgspec.Raw
    history: msgspec.Raw


def check_output(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Call it before the work, so that a refusal costs nothing."""
    try:
        taken_by = _what_it_is(path, inputs)
    except (OSError, RuntimeError) as error:  # the second is for a loop of links
        raise StorageError(f"Cannot write {path}: {error}.") from error
    if taken_by:
        raise InputError(f"{path} is {taken_by}, and tunegate will not overwrite that. Name another file.")


def write_output(path: Path, text: str) -> None:
    """A link, a pipe and a device such as /dev/stdout are written through, and stay what they are."""
    # A name such as /dev/stdout may lead to a file that the shell has opened, and whose earlier lines must stay.
    is_stream = path.parent.resolve() in (Path("/dev"), Path("/dev/fd").resolve())
    if not is_stream and (path.is_file() or not path.exists()):
        write_atomically(path.resolve(), text)
        return
    try:
        # Opened a second time, a file behind the standard output would be written at two offsets.
        is_our_output = path.exists() and os.path.samestat(path.stat(), os.fstat(1))
        with os.fdopen(os.dup(1), "ab") if is_our_output else path.open("ab") as stream:
            stream.write(text.encode())
    except OSError as error:
        raise StorageError(f"Cannot write {path}: {error.strerror}.") from error


def _what_it_is(path: Path, inputs: Iterable[Path]) -> str:
    """Empty if it may be written."""
    if path.is_dir():
        return "a folder"
    if path.is_file() and any(source.exists() and path.samefile(source) for source in inputs):
        return "an input of this command"
    path = path.resolve()
    # By name, since even a new file of such a name would be read as a part of the run.
    if path.name in ("run.json", "case.json"):
        return "the name of a run's record"
    if path.match(f"profiles/*/{PROFILE}"):
        return "the name of a stored profile"
    if path.name.endswith(_OF_A_CASE) and path.with_name("case.json").exists():
        return "the name of a launch's record or log"
    if path.name in _OF_THE_NIGHTS and all(path.with_name(name).exists() for name in _OF_THE_NIGHTS):
        return "the nightly history"
    if path.name == "gate.toml":
        return "the name of the gate's settings"
    return "a baseline" if _is_baseline(path) else ""


def _is_baseline(path: Path) -> bool:
    if path.suffix == ".json" and path.parent.parent == site.baselines(site.suite_root()).resolve():
        return True
    if not path.is_file():
        return False
    try:
        msgspec.json.decode(json_in(path, Baseline.max_bytes), type=_AnyBaseline)
    except (InputError, msgspec.DecodeError, RecursionError):
        return False
    return True
