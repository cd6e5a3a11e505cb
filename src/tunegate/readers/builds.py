"""A list of builds, one to a line."""

import os
from pathlib import Path
from typing import NamedTuple

from tunegate.errors import InputError
from tunegate.model.builds import IMAGE, as_install, recipe_in
from tunegate.system.lines import text_lines

MAX_BUILDS = 2048
_MAX_BYTES = 2**20


class Listed(NamedTuple):
    text: str  # as the user knows it
    install: str
    line: int | None = None
    subject: str = ""  # of a commit


def read_builds(path: Path) -> list[Listed]:
    builds = []
    for number, line in enumerate(text_lines(path, max_bytes=_MAX_BYTES), 1):
        if (text := line.strip()) and not text.startswith("#"):
            try:
                builds.append(Listed(text, _install(text, path.parent), number))
            except InputError as error:
                raise InputError(f"{path}, line {number}: {error}") from error
    return builds


def _install(text: str, folder: Path) -> str:
    """A relative path starts from the working folder, or else from the list's own."""
    if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'":
        text = text[1:-1]
    if recipe_in(text) or text.startswith(IMAGE):
        return text
    path = os.path.expanduser(text)  # noqa: PTH111
    is_beside = not os.path.exists(path) and os.path.exists(folder / path)  # noqa: PTH110
    return as_install(str(folder / path) if is_beside else text)
