"""The base of every stored record."""

from typing import ClassVar

from msgspec import Struct

FORMAT = 2


class Versioned(Struct, kw_only=True, frozen=True):
    max_bytes: ClassVar[int] = 64 * 2**20  # for writing and for reading alike

    format: int = FORMAT
