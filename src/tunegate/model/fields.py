"""The checks that a case's values share. Each error names the field."""

import math
import reprlib
import shlex
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Literal, get_args, get_origin, get_type_hints
from urllib.parse import urlsplit

from tunegate.errors import InputError, unknown

_KINDS: dict[object, str] = {
    int: "a whole number",
    float: "a number",
    str: "a string",
    bool: "True or False",
    NoneType: "None",
    object: "a value",
}
# No one means a latency of six times the control's without knowing how it is written.
_SURELY_A_PERCENTAGE = 5


def require(condition: object, message: str) -> None:
    if not condition:
        raise InputError(message)


def check_types(value: object) -> None:
    """Every field of a dataclass against its annotation. A path may stand for a string."""
    kind: type = type(value)
    for name, hint in _hints(kind).items():
        given = getattr(value, name)
        if isinstance(given, Path):
            object.__setattr__(value, name, given := str(given))
        check_type(f"{kind.__name__}'s {name}", given, hint)


@cache
def _hints(kind: type) -> dict[str, object]:
    return {name: hint for name, hint in get_type_hints(kind).items() if hint is not KW_ONLY}


def check_type(name: str, given: object, hint: object) -> None:
    if get_origin(hint) is Literal and given not in get_args(hint):
        raise unknown(name, str(given), get_args(hint))
    if not _fits(given, hint):
        raise InputError(f"{name} must be {_described(hint)}, not {reprlib.repr(given)}.")


def _fits(given: object, hint: object) -> bool:
    origin, parts = get_origin(hint), get_args(hint)
    if origin is UnionType:
        return any(_fits(given, member) for member in parts)
    if origin is Literal:
        return given in parts
    if origin is Mapping:
        return isinstance(given, Mapping) and all(_fits(k, parts[0]) and _fits(v, parts[1]) for k, v in given.items())
    if origin is Sequence:
        is_a_list = isinstance(given, Collection) and not isinstance(given, str | bytes | Mapping)
        return is_a_list and isinstance(given, Collection) and all(_fits(item, parts[0]) for item in given)
    if hint is object:
        return True
    if hint is bool:
        return given in (True, False)
    if isinstance(given, bool) or (isinstance(given, float) and math.isnan(given)):
        return False
    if hint is float:
        return isinstance(given, int | float)
    # No command line or environment can hold a NUL.
    return isinstance(hint, type) and isinstance(given, hint) and not (isinstance(given, str) and "\0" in given)


def _described(hint: object) -> str:
    origin, parts = get_origin(hint), get_args(hint)
    if origin is UnionType:
        return " or ".join(map(_described, parts))
    if origin is Mapping:
        return f"a dict that gives each name {_described(parts[1])}"
    if origin is Sequence:
        return f"a list, each item {_described(parts[0])}"
    return _KINDS.get(hint) or f"a value made by {getattr(hint, '__name__', hint)}(...)"


def split_words(value: object, *fields: str) -> None:
    """Let command-line fields be written as one shell-like string, or as a list that holds numbers and paths."""
    for name in fields:
        words = getattr(value, name)
        try:
            words = shlex.split(words) if isinstance(words, str) else words
        except ValueError as error:
            raise InputError(f"Cannot split {name} into words: {error}.") from error
        words = list(words) if isinstance(words, Iterable) and not isinstance(words, Mapping | bytes) else [None]
        is_unordered = isinstance(getattr(value, name), set) and name in ("args", "prefix", "command")
        require(
            not is_unordered and not any(word is None or isinstance(word, list | tuple | dict) for word in words),
            f"{type(value).__name__}'s {name} must be a string or a list of words, "
            f"not {reprlib.repr(getattr(value, name))}.",
        )
        object.__setattr__(value, name, tuple(map(str, words)))


def is_http_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return bool(parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and url.isprintable())
    except ValueError:
        return False


def fits_a_header(value: str) -> bool:
    return value.isascii() and value.isprintable()


def check_range(name: str, value: int | None, least: int, most: int) -> None:
    require(value is None or least <= value <= most, f"{name} must be from {least} to {most:,}, not {value}.")


def check_fraction(name: str, value: float, below: float = 1) -> None:
    check_type(name, value, float)
    require(0 <= value < below, f"{name} is a fraction such as 0.05, not {value!r}.")
    warn_if_percentage(name, value)


def warn_if_percentage(name: str, value: float) -> None:
    """Where a fraction may be above 1. Writing 3.0 for 3 says that it is meant."""
    if value >= _SURELY_A_PERCENTAGE or (isinstance(value, int) and value >= 1):
        # Always shown, and never raised: the value is allowed.
        with warnings.catch_warnings(action="always"):
            message = f"{name} is a fraction, so {value:g} means {value:.0%}. For {value:g}%, write {value / 100:g}."
            warnings.warn(message, stacklevel=1)
