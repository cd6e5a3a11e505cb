"""A user's text for natural prompts, the same however it was saved."""

import re
import unicodedata
from pathlib import Path

from tunegate.errors import InputError
from tunegate.system.lines import text_lines

MAX_TEXT_BYTES = 2**20
# Prompts differ in their first tokens, and too few different ones would not tell them apart.
MIN_DIFFERENT_WORDS = 50


def read_text(path: Path) -> str:
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a regular file. Natural prompts need a text that can be read again.")
    lines = [line.rstrip() for line in text_lines(path, max_bytes=MAX_TEXT_BYTES)]
    text = unicodedata.normalize("NFC", re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).strip())
    if "\0" in text:
        raise InputError(f"{path} holds NUL bytes, so it is not plain text.")
    if len(set(re.findall(r"[a-z]+|\w", text.lower()))) < MIN_DIFFERENT_WORDS:
        raise InputError(f"{path} is too short for natural prompts: it needs {MIN_DIFFERENT_WORDS} different words.")
    return text
