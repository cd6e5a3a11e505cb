"""ci/gate.toml, as the base branch has it."""

import tomllib
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from tunegate.errors import InputError
from tunegate.lines import text_lines
from tunegate.versioned import FORMAT

_Word = Annotated[str, Meta(pattern=r"^[a-z][a-z0-9_]*\Z")]


class Tier(Struct, frozen=True, forbid_unknown_fields=True):
    labels: Annotated[list[str], Meta(min_length=1)]  # all are needed
    runners: Annotated[dict[_Word, list[str]], Meta(min_length=1)]  # by hardware marker


class Config(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    format: Annotated[int, Meta(le=FORMAT)] = FORMAT
    tiers: Annotated[dict[_Word, Tier], Meta(min_length=1)]
    tests: list[str] = []  # paths for pytest
    harness: list[str] = []  # a pull request's changes under these are shown
    under_test: list[str] = []  # files taken from the pull request
    build: list[str] = []  # a command that installs the checkout $1 into the folder $2

    @property
    def labels(self) -> list[str]:
        return list(dict.fromkeys(label for tier in self.tiers.values() for label in tier.labels))


def load(path: Path) -> Config:
    try:
        return msgspec.convert(tomllib.loads("".join(text_lines(path, max_bytes=2**20))), Config)
    except (tomllib.TOMLDecodeError, msgspec.ValidationError) as error:
        raise InputError(f"{path}: {error}.") from error
