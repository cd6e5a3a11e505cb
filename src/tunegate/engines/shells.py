"""A shell passes no argument on unless its script says so."""

import re
from collections.abc import Sequence
from pathlib import Path

from tunegate.engines.sources import text_of
from tunegate.errors import InputError

_SHELL = re.compile(r"(?:.*/)?(?:ba|da|z|k|a)?sh")
_TAKES_A_SCRIPT = re.compile(r"-[a-z]*c[a-z]*")
_SHELL_LINE = re.compile(r"#![^\n]*[/ ](?:ba|da|z|k|a)?sh\b")
_READS_ALL = re.compile(r"\$\{?[@*!]|\b(?:shift|getopts|source)\b|\bfor\s+\w+\s*[;\n]|(?:^|[;&\n])\s*\.\s")
_READS_ONE = re.compile(r"\$\{?(\d)")


def with_arguments(command: Sequence[str], args: Sequence[str]) -> list[str]:
    """The first word after the script of `sh -c` is its $0, which "$@" leaves out."""
    place = _place_of_inline_script(command)
    if args and place == len(command) - 1 and "0" not in _READS_ONE.findall(command[place]):
        return [*command, "sh", *args]
    return [*command, *args]


def check_passed_on(command: Sequence[str], args: Sequence[str]) -> None:
    words = with_arguments(command, args)
    if place := _place_of_inline_script(words):
        script, parameters = words[place], words[place + 1 :]
        # Before the arm's arguments, only a flag is sure to be meant for the server.
        is_given_any = (bool(args) and place < len(command)) or any(word.startswith("-") for word in parameters)
    elif found := _script_file(command):
        place, script = found
        parameters, is_given_any = words[place:], bool(args)
    else:
        return
    last_read = max(map(int, _READS_ONE.findall(script)), default=-1)
    if is_given_any and not _READS_ALL.search(script) and last_read < len(parameters) - 1:
        raise InputError(
            f"The shell script {words[place]!r} does not pass its arguments on, so they would never reach the server. "
            'Put "$@" where they belong.'
        )


def _place_of_inline_script(words: Sequence[str]) -> int:
    """0 if there is none."""
    for place, word in enumerate(words[:-1]):
        if _TAKES_A_SCRIPT.fullmatch(word) and any(map(_SHELL.fullmatch, words[:place])):
            # After a script's file, -c is that script's own flag.
            return 0 if _script_file(words[:place]) else place + 1
    return 0


def _script_file(words: Sequence[str]) -> tuple[int, str] | None:
    """The place and the text of the shell script that the command starts."""
    for place, word in enumerate(words):
        if word.startswith("-") or _SHELL.fullmatch(word):
            continue
        text = text_of(Path(word))
        if text and (word.endswith(".sh") or _SHELL_LINE.match(text)):
            return place, text
        if not (Path(word).name == "env" or "=" in word):
            break
    return None
