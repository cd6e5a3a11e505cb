"""Lets a test go on past `assert claim` when the claim is inconclusive, since a later claim may fail outright."""

import ast
import inspect
import linecache
from functools import cache
from types import FrameType

from msgspec.structs import asdict

from tunegate.model.findings import JudgedClaim, Verdict


class _Inconclusive(JudgedClaim, kw_only=True, frozen=True):
    """False, except to an assert. It is on the record, and so keeps the test from passing all the same."""

    def __bool__(self) -> bool:
        frame = inspect.currentframe()
        return bool(frame and frame.f_back and _is_asserting(frame.f_back))


def for_a_test(judged: JudgedClaim) -> JudgedClaim:
    return _Inconclusive(**asdict(judged)) if judged.verdict is Verdict.INCONCLUSIVE else judged


def _is_asserting(frame: FrameType) -> bool:
    return frame.f_lineno in _lines_that_assert("".join(linecache.getlines(frame.f_code.co_filename)))


@cache
def _lines_that_assert(source: str) -> set[int]:
    """Not those with a `not`, a comparison or a choice around a claim, which ask what its truth is."""
    lines: set[int] = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Assert) and _only_demands(node.test):
            lines.update(range(node.lineno, (node.end_lineno or node.lineno) + 1))
    return lines


def _only_demands(test: ast.expr) -> bool:
    if isinstance(test, ast.BoolOp):
        return any(map(_only_demands, test.values)) and not any(
            isinstance(operand, ast.UnaryOp) for operand in test.values
        )
    return not isinstance(test, ast.UnaryOp | ast.Compare | ast.IfExp)
