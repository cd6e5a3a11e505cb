"""A shell passes no argument on unless its script says so."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from tunegate.builds.sources import text_of
from tunegate.errors import InputError

_SHELL = re.compile(r"(?:.*/)?(?:ba|da|z|k|a)?sh")
_TAKES_A_SCRIPT = re.compile(r"-[a-z]*c[a-z]*")
# These run a whole command line that is given as one word. sg needs no flag for that.
_RUNS_A_LINE = re.compile(r"(?:.*/)?(su|runuser|sg|flock|script|fish|t?csh|nix-shell)")
_TAKES_A_LINE = re.compile(r"-[a-z]*c|--(?:command|session-command|run)(?:=.*)?", re.DOTALL)
_SHELL_LINE = re.compile(r"#![^\n]*[/ ](?:ba|da|z|k|a)?sh\b")
_LAUNCHER = re.compile(r"(?:.*/)?(?:env|nice|numactl|taskset|chrt|stdbuf|sudo|su|ssh|timeout|uvx?|conda)")
_COMMENT = re.compile(r"(?:^|\s)#.*")
_READS_ALL = re.compile(r"\$\{?[@*!]|\b(?:shift|getopts)\b|\bfor\s+\w+\s*[;\n]")
_READS_ONE = re.compile(r"\$\{?(\d)")


def only_starts_another(program: str) -> bool:
    return bool(_SHELL.fullmatch(program) or _LAUNCHER.fullmatch(program))


def with_arguments(command: Sequence[str], args: Sequence[str]) -> list[str]:
    """The first word after the script of `sh -c` is its $0, which "$@" leaves out."""
    place = _place_of_inline_script(command)
    if args and place == len(command) - 1 and "0" not in _READS_ONE.findall(command[place]):
        return [*command, "sh", *args]
    return [*command, *args]


def check_passed_on(command: Sequence[str], args: Sequence[str]) -> None:
    words = with_arguments(command, args)
    if args and (program := _runner_of_a_line(command)):
        raise InputError(
            f"{program} takes the server's command as one word, so the arm's arguments would never reach the server. "
            f'Give a script as the whole command, and have it run {program} with "$*" in that word.'
        )
    if place := _place_of_inline_script(words):
        script, parameters = words[place], words[place + 1 :]
        # Before the arm's arguments, only a flag is sure to be meant for the server.
        is_given_any = (bool(args) and place < len(command)) or any(word.startswith("-") for word in parameters)
    elif found := _script_file(command):
        place, script = found
        parameters, is_given_any = words[place:], bool(args)
    else:
        return
    script = _COMMENT.sub("", script)
    last_read = max(map(int, _READS_ONE.findall(script)), default=-1)
    if is_given_any and not _READS_ALL.search(script) and last_read < len(parameters) - 1:
        raise InputError(
            f"The shell script {words[place]!r} does not pass its arguments on, so they would never reach the server. "
            'Put "$@" where they belong.'
        )


def _place_of_inline_script(words: Sequence[str]) -> int:
    """0 if there is none."""
    is_after_a_shell = takes_a_script = False
    for place, word in enumerate(words):
        if _SHELL.fullmatch(word) and not takes_a_script:
            is_after_a_shell = True
        elif is_after_a_shell and word.startswith("-"):
            takes_a_script |= bool(_TAKES_A_SCRIPT.fullmatch(word))
        elif is_after_a_shell and not words[place - 1].endswith("o"):
            # The shell's options end here. After a script's file, -c is that script's own flag.
            return place if takes_a_script else 0
    return 0


def _runner_of_a_line(words: Sequence[str]) -> str:
    runner = ""
    for place, word in enumerate(words):
        if named := _RUNS_A_LINE.fullmatch(word):
            runner = named[1]
        elif runner == "sg" or (runner and _TAKES_A_LINE.fullmatch(word)):
            return runner
        elif (not place or shutil.which(word)) and not _LAUNCHER.fullmatch(word):
            break  # the flags from here on are this program's
    return ""


def _script_file(words: Sequence[str]) -> tuple[int, str] | None:
    """The place and the text of the shell script that the command starts."""
    for place, word in enumerate(words):
        if word.startswith("-") or only_starts_another(word):
            continue
        text = text_of(Path(word))
        if text and (word.endswith(".sh") or _SHELL_LINE.match(text)):
            return place, text
        # What is no program is a launcher's own, such as the cores of taskset.
        if not place or shutil.which(word):
            break
    return None
