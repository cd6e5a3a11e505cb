"""Keeps API keys and tokens out of everything that is stored or shown."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

HIDDEN = "<redacted>"

# "token" alone is an everyday word here (max_total_tokens), so it counts only as a name's last word.
_SECRET_NAME = re.compile(
    r"(api[-_]?keys?|access[-_]?key|secret|password|passwd|credential)|((?<!bos)(?<!eos)(?<!per)[-_]token$)",
    re.IGNORECASE,
)


def is_secret(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None


def secrets_in(args: Sequence[str], env: Mapping[str, str]) -> list[str]:
    """The secret values among a command's arguments and environment, longest first."""
    # Inherited switches such as USE_TOKEN=1 are no secrets, and hiding "1" would wreck every log.
    found = {value for name, value in env.items() if is_secret(name) and len(value) >= 6}
    in_secret_flag = False
    for arg in args:
        if arg.startswith("-"):
            flag, _, arg = arg.partition("=")
            in_secret_flag = is_secret(flag)
        if in_secret_flag and arg:
            found.update([arg, *filter(None, arg.split(","))])
    return sorted(found, key=len, reverse=True)


def redact_text(text: str, secrets: Sequence[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, HIDDEN)
    return text


def redact(value: Any, secrets: Sequence[str] = ()) -> Any:
    """A copy of JSON-like data without the given secrets, or any value under a secret name."""
    if isinstance(value, Mapping):
        return {
            name: HIDDEN if item and is_secret(str(name)) else redact(item, secrets) for name, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [redact(item, secrets) for item in value]
    return redact_text(value, secrets) if isinstance(value, str) else value
