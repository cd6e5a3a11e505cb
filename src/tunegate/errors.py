"""The errors that reach a user. Each message names the cause and, where there is one, the remedy."""

from collections.abc import Iterable


class TunegateError(Exception):
    """The root of the tree."""

    exit_status = 2


class InputError(TunegateError, ValueError):
    """A bad argument, setting or file."""


class StorageError(InputError):
    """A file or folder cannot be written. No run can go on after that."""


class UnavailableError(TunegateError):
    """Missing hardware, engine, data or baseline: a skip, or a failure in strict mode."""


class InvalidError(TunegateError):
    """What ran was not the work that was asked for."""

    exit_status = 3


class SiteError(InvalidError):
    """The fault lies with the machine, and says nothing of the arm."""


class LaunchError(InvalidError):
    """An engine did not start, or stopped serving."""

    def __init__(self, message: str, cause: str = "") -> None:
        super().__init__(message)
        self.cause = cause  # the first error in its log


class CrashError(LaunchError):
    """An engine's process ended by itself."""


def unknown(kind: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a mistyped name, with the nearest right ones."""
    from difflib import get_close_matches

    names = sorted(known)
    if close := get_close_matches(str(name), names, n=2):
        hint = f"Did you mean {' or '.join(map(repr, close))}?"
    else:
        hint = f"Known: {', '.join(names[:20]) or 'none'}{', ...' if len(names) > 20 else ''}."
    return InputError(f"Unknown {kind} {name!r}. {hint}")
