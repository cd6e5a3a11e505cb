"""Site wiring: the fixtures that stand for the cases."""

from pathlib import Path

import pytest

from cases import deepseek_v4, gemma4_dense, llamacpp
from tunegate.plugin import case_fixture

slots = case_fixture(llamacpp.SLOTS)
ubatch = case_fixture(llamacpp.UBATCH)
prompt_cache = case_fixture(llamacpp.PROMPT_CACHE)
gemma4 = case_fixture(gemma4_dense.H100)
deepseek = case_fixture(deepseek_v4.GB300, deepseek_v4.GB200)
disaggregated = case_fixture(deepseek_v4.DISAGGREGATED)


def pytest_ignore_collect(collection_path: Path, config: pytest.Config) -> bool | None:
    # The library's own tests have no hardware marker, and take seconds to import.
    hardware_only = config.option.markexpr and "not" not in config.option.markexpr.split()
    return True if hardware_only and collection_path.is_relative_to(Path(__file__).with_name("tests")) else None
