"""How long an install may take. The limit holds for all that is called within it, an adapter's `fetch` too."""

import math
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from tunegate.errors import InputError, TunegateError
from tunegate.system import site


class BudgetError(TunegateError):
    """The run's time is spent. That says nothing about the build."""


class _Limit(NamedTuple):
    deadline: float  # as time.time() counts
    error: TunegateError


_nearest: ContextVar[_Limit] = ContextVar("limit")
_NO_LIMIT = _Limit(math.inf, TunegateError())


@contextmanager
def until(deadline: float, error: TunegateError) -> Iterator[None]:
    """An earlier limit around it stays in force."""
    token = _nearest.set(min(_nearest.get(_NO_LIMIT), _Limit(deadline, error), key=lambda limit: limit.deadline))
    try:
        yield
    finally:
        _nearest.reset(token)


def of_budget(deadline: float | None) -> AbstractContextManager[None]:
    return until(math.inf if deadline is None else deadline, BudgetError("the time budget is spent"))


def of_one_install() -> AbstractContextManager[None]:
    minutes = site.build_minutes()
    error = InputError(f"It was stopped after {minutes:g} minutes. If it needs longer, raise TUNEGATE_BUILD_MINUTES.")
    return until(time.time() + 60 * minutes, error)


def seconds_left() -> float | None:
    deadline = _nearest.get(_NO_LIMIT).deadline
    return None if math.isinf(deadline) else max(0, deadline - time.time())


def exceeded() -> TunegateError:
    """What to raise when `seconds_left` did not suffice."""
    return _nearest.get(_NO_LIMIT).error


def enforce() -> None:
    if seconds_left() == 0:
        raise exceeded()
