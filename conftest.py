"""Site wiring: the fixtures that stand for the cases."""

from cases import deepseek_v4, gemma4_dense, llamacpp
from tunegate.plugin import case_fixture

slots = case_fixture(llamacpp.SLOTS)
ubatch = case_fixture(llamacpp.UBATCH)
gemma4 = case_fixture(gemma4_dense.H100)
deepseek = case_fixture(deepseek_v4.GB300, deepseek_v4.GB200)
disaggregated = case_fixture(deepseek_v4.DISAGGREGATED)
