"""Reads the Python reprs in which engines log their settings. Nothing is evaluated."""

import ast
import re
import warnings
from typing import Any

_TOKEN = re.compile(r"""(?<!\\)(?:'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")|[(\[{)\]},]""")
_FIELD = re.compile(r"""\s*(?:([A-Za-z_]\w*)=|['"]([\w.-]+)['"]:\s*)(.*)""", re.DOTALL)
_ENUM = re.compile(r"<\w+\.(\w+):.*>")
_NESTED = re.compile(r"(?:\w+\(|\{)(.*)[)}]", re.DOTALL)
_MAX_DEPTH = 8


def fields(text: str, depth: int = 0) -> tuple[dict[str, Any], bool]:
    """`a=1, b='x'` or `'a': 1` up to an unmatched closing bracket, and whether there was one."""
    parts, start, level, closed = [], 0, 0, False
    for token in _TOKEN.finditer(text):
        mark = token[0]
        level += (mark in "([{") - (mark in ")]}")
        closed = level < 0
        if closed or (mark == "," and level == 0):
            parts.append(text[start : token.start()])
            start = token.end()
        if closed:
            break
    matches = filter(None, map(_FIELD.fullmatch, parts))
    return {match[1] or match[2]: value(match[3].strip(), depth) for match in matches}, closed


def value(text: str, depth: int = 0) -> Any:
    if text in ("true", "false"):
        return text == "true"
    if match := _ENUM.fullmatch(text):
        return match[1]
    if (match := _NESTED.fullmatch(text)) and depth < _MAX_DEPTH:
        nested = fields(match[1] + ")", depth + 1)[0]
        return nested if nested or text == "{}" else text
    try:
        with warnings.catch_warnings(action="ignore"):
            parsed = ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return text
    if isinstance(parsed, list | tuple) and all(map(_is_plain, parsed)):
        return list(parsed)
    return parsed if _is_plain(parsed) else text


def _is_plain(parsed: object) -> bool:
    if isinstance(parsed, int):
        return parsed.bit_length() < 1000  # Python refuses to print a number that is far longer
    return parsed is None or isinstance(parsed, str | float)
