"""The markers that stand for hardware."""

import re

import pytest

_BUILT_IN = {"cpu", "gpu", "h100", "gb200", "gb300"}
declared: set[str] = set()  # by the cases that have been imported


def named_markers(config: pytest.Config) -> set[str]:
    return set(re.findall(r"\w+", config.getoption("markexpr") or ""))


def hardware_markers() -> set[str]:
    return _BUILT_IN | declared
