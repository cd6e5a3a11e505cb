"""An engine's arguments, and how they compare with the settings that it resolves."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from tunegate.model.arms import Settings


def flags(args: Sequence[str]) -> dict[str, str | None]:
    """Each flag's last value, or None for a switch."""
    values: dict[str, str | None] = {}
    flag = None
    for arg in args:
        if re.match(r"--?[A-Za-z]", arg):
            flag, equals, value = arg.partition("=")
            flag = flag.replace("_", "-")
            values[flag] = value if equals else None
        elif flag:
            values[flag] = arg if values[flag] is None else f"{values[flag]} {arg}"
    return values


def comparable(args: Sequence[str], aliases: Mapping[str, str]) -> dict[str, str]:
    """Long flags by their settings' names, without paths, lists and "auto", which engines rewrite."""
    return {
        aliases.get(flag, flag.lstrip("-").replace("-", "_")): value
        for flag, value in flags(args).items()
        if value and re.fullmatch(r"[\w.+-]+", value) and value not in ("auto", "-1")
    }


def same_value(asked: object, resolved: object) -> bool:
    text = str(asked).lower()
    if isinstance(resolved, bool):
        return text in (("1", "true", "on") if resolved else ("0", "false", "off"))
    if isinstance(resolved, int | float):
        scaled = re.fullmatch(r"([\d.]+)([kKmM])", str(asked))
        try:
            if scaled:
                unit = {"k": 1e3, "K": 2**10, "m": 1e6, "M": 2**20}[scaled[2]]
                return float(scaled[1]) * unit == resolved
            return abs(float(text) - resolved) <= 1e-6 * abs(resolved)
        except ValueError:
            return False
    return text == str(resolved).lower()


def flatten(nested: Mapping[str, Any], prefix: str = "") -> Settings:
    flat: Settings = {}
    for name, value in nested.items():
        flat |= flatten(value, f"{prefix}{name}.") if isinstance(value, dict) else {prefix + name: value}
    return flat
