"""One difference between two arms."""

from typing import Literal, get_args

from msgspec import Struct

# What was chosen comes before what followed from it, and both before what was only observed.
Kind = Literal["build", "given", "gpu", "settings", "packages", "phase", "behaviour", "log", "unreported"]


class Difference(Struct, frozen=True):
    kind: Kind
    text: str

    @property
    def rank(self) -> int:
        return get_args(Kind).index(self.kind)


def change(name: str, old: object, new: object) -> str:
    return f"{name} {brief(old)} -> {brief(new)}"


def brief(value: object) -> str:
    text = "unset" if value is None else str(value)
    return text if len(text) <= 70 else f"{text[:30]}...{text[-37:]}"


def listed(parts: list[str], most: int = 12) -> str:
    more = f", and {len(parts) - most} more" if len(parts) > most else ""
    return "; ".join(parts[:most]) + more
