"""What an arm really ran. This is its one identity, in a run, in a baseline and over time."""

import hashlib
import json
import re
import shlex
from collections.abc import Iterator, Mapping
from difflib import SequenceMatcher
from functools import lru_cache
from typing import Any

from msgspec import Struct

from tunegate.model.builds import Build
from tunegate.model.versioned import Versioned
from tunegate.system.redaction import HIDDEN

Settings = dict[str, Any]
Written = dict[str, Any]  # the fields of an Arm or a Task, as plain JSON

_PATH_OF_A_FILE = re.compile(r"(?<![\w.:/])/[\w./+-]*\.\w+")
_TEMPORARY_FOLDER = re.compile(r"/tmp/[^/\s]+")
_PROGRAMS_FOLDER = re.compile(r"^\S*/")


class Command(Struct, kw_only=True, frozen=True):
    role: str
    node: str = ""
    argv: list[str]
    env: dict[str, str] = {}  # only what was added to the inherited environment


class NamedFile(Struct, frozen=True, omit_defaults=True):
    path: str  # as the arm spells it
    digest: str
    is_code: bool = False  # a script, with the local files that it runs; or a file that a build is made from


class ArmRecord(Versioned, kw_only=True, frozen=True, omit_defaults=True):
    engine: str
    # What the arm was given. These can be worked out on a machine that has no engine.
    written: Written = {}
    seal: str = ""  # stands for what `written` does not show, such as a secret
    files: list[NamedFile] = []
    # What came of that.
    words: list[str] = []  # what no resolved setting answers for: a prefix, a command or a url. Without ports
    env: dict[str, str] = {}  # the variables that it sets
    inherited: dict[str, str] = {}  # the shell's values of those that only other arms of its case set
    commands: list[Command] = []  # exactly as they were started
    build: Build | None = None
    settings: Settings = {}  # as the engine resolved them

    @property
    def version(self) -> str:
        return self.build.version if self.build else ""

    @property
    def variables(self) -> dict[str, str]:
        """What the engine saw of the variables that any arm of the case sets."""
        return self.inherited | self.env

    def shown(self) -> Settings:
        """Its settings, with its variables and its words among them, for a table or a claim by name."""
        shown = {f"env.{name}": value for name, value in self.variables.items() if name not in self.settings}
        if self.words:
            shown["command"] = shlex.join(self.words)
        return self.settings | shown

    def for_baseline(self) -> "ArmRecord":
        """Without what belongs to one launch or one shell. Baselines are public, so the seal stands for variables."""
        written = _with_variables_hidden(self.written)
        seal = self.seal if written == self.written else self._sealed()
        return ArmRecord(engine=self.engine, written=written, seal=seal, files=self.files, build=self.build)

    def ran_as(self, other: "ArmRecord") -> bool:
        """Whether the same build was started in the same way. Only their resolved settings can then differ."""
        if (self.engine, self.version, self.words) != (other.engine, other.version, other.words):
            return False
        if (self.build and self.build.source) != (other.build and other.build.source):
            return False
        return not differing_variables(self, other)

    def shares_by_the_shell(self, other: "ArmRecord") -> str:
        """A variable that was meant to set this arm apart, and that `other` has too. Empty if there is none."""
        for name, value in self.env.items():
            if other.inherited.get(name) == value and HIDDEN not in value and other.engine == self.engine:
                return name
        return ""

    def edited_files(self, now: "ArmRecord") -> list[str]:
        """A file that is not on this machine cannot be shown to have changed."""
        digests = {file.path: file.digest for file in now.files}
        return [file.path for file in self.files if digests.get(file.path, file.digest) != file.digest]

    def edits_to(self, now: "ArmRecord", *, with_install: bool = True) -> list[str]:
        """How what the arm was given has changed, a phrase for each change."""
        edits = []
        for name, (old, new) in differing(_fields(self.written), _fields(now.written)).items():
            if name == "install" and not with_install:
                continue
            old, new = old or "", new or ""
            if not (_may_be_one(old, new) or _may_be_one(self._by_content(old), now._by_content(new))):
                edits.append(f"{name} {old or 'unset'} -> {new or 'unset'}")
        if not edits and (self.seal or now.seal) and self._sealed() != now._sealed():
            edits.append("the value of a secret or a variable")
        return edits + [f"the content of {path}" for path in self.edited_files(now)]

    def over_time(self) -> list[object]:
        """What must stay for figures to be one series. Builds, addresses and secrets come and go."""
        if "engine" not in self.written:
            return [self.seal]  # its fields were not kept
        fields = {}
        for name, text in _fields(self.written).items():
            if name not in ("model", "install", "url"):
                fields[name] = _TEMPORARY_FOLDER.sub("/tmp", self._by_content(text))
        fields["command"] = _PROGRAMS_FOLDER.sub("", fields.get("command", ""))
        return [sorted(fields.items()), [file.digest for file in self.files if not file.is_code]]

    def _by_content(self, text: str) -> str:
        """A file of data is the same wherever it lies. A script is not, since it may run its neighbours."""
        for file in self.files:
            if not file.is_code:
                text = re.sub(rf"(?<![\w./-]){re.escape(file.path)}(?![\w./-])", file.digest, text)
        return text

    def _sealed(self) -> str:
        return self.seal or seal_of(self.written)


def _with_variables_hidden(written: Written) -> Written:
    hidden = dict(written)
    if "env" in written:
        hidden["env"] = dict.fromkeys(written["env"], HIDDEN)
    if "processes" in written:
        hidden["processes"] = [_with_variables_hidden(process) for process in written["processes"]]
    return hidden


def differing(first: Mapping[str, Any], second: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    """None stands for a name that is absent."""
    pairs = {name: (first.get(name), second.get(name)) for name in sorted({*first, *second})}
    return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}


def differing_variables(first: ArmRecord, second: ArmRecord) -> dict[str, tuple[Any, Any]]:
    """A secret is no tuning. Of a variable that the engine reports, only the resolved value counts."""
    pairs = {}
    for name, pair in differing(first.variables, second.variables).items():
        if HIDDEN not in str(pair) and name not in first.settings:
            pairs[name] = pair
    return pairs


def changed_words(old: list[str], new: list[str]) -> Iterator[str]:
    """Each change with the word before it, which is often its flag."""
    for kind, old_start, old_end, new_start, new_end in SequenceMatcher(a=old, b=new).get_opcodes():
        if kind != "equal":
            was, now = old[max(0, old_start - 1) : old_end], new[max(0, new_start - 1) : new_end]
            yield f"{shlex.join(was)} -> {shlex.join(now)}"


def seal_of(written: Written) -> str:
    """Of an arm with its secrets. Its build and the places of its files may change, and are compared in the open."""
    text = json.dumps(_fields(written | {"install": None}), sort_keys=True)
    return guarded_digest(_PATH_OF_A_FILE.sub("", text).encode())


@lru_cache(256)
def guarded_digest(content: bytes) -> str:
    """For what may hold a secret. A guess costs 32 MiB of scrypt, and one wrong guess in 65,536 fits as well."""
    return hashlib.scrypt(content, salt=b"tunegate", n=2**15, r=8, p=1, maxmem=2**26, dklen=2).hex()


def _fields(written: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    """As flat text, under names such as `args`, `env.NAME` and `router.command`."""
    fields: dict[str, str] = {}
    for name, value in written.items():
        if isinstance(value, dict):
            fields |= {f"{prefix}{name}.{key}": shlex.quote(item) for key, item in value.items()}
        elif name == "processes":
            fields[name] = " ".join(process["role"] for process in value)
            for process in value:
                fields |= _fields(process, f"{process['role']}.")
        elif value and isinstance(value, list | tuple):
            fields[prefix + name] = shlex.join(value)
        elif value:
            fields[prefix + name] = str(value)
    return fields


def _may_be_one(first: str, second: str) -> bool:
    """What is redacted depends on the shell, so a hidden word may be any. The seal tells whether it is."""
    if HIDDEN in first + second:
        first, second = first.replace("'", ""), second.replace("'", "")  # the mark itself gets quoted
    for text, other in ((first, second), (second, first)):
        if re.fullmatch(".+".join(map(re.escape, text.split(HIDDEN))), other, re.DOTALL):
            return True
    return False
