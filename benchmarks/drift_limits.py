"""The drift probe on harmless and harmful changes to real llama.cpp: pytest -m cpu benchmarks/drift_limits.py"""

import pytest

from cases.llamacpp import COMMON, MODEL
from tunegate import Arm, Case, Hardware, Task
from tunegate.plugin import case_fixture

CHANGES = {
    "control": "-np 1",
    "same": "-np 1",
    "four_slots": "",
    "no_flash_attention": "-np 1 -fa off",
    "kv_q8": "-np 1 -ctk q8_0 -ctv q8_0",
    "kv_q4": "-np 1 -ctk q4_0 -ctv q4_0",
    "rope_base_10000": "-np 1 --rope-freq-base 10000",
    "rope_scale_0.5": "-np 1 --rope-freq-scale 0.5",
    "rope_scale_0.1": "-np 1 --rope-freq-scale 0.1",
}
arms = {name: Arm("llamacpp", MODEL, f"{COMMON} {args}") for name, args in CHANGES.items()}
case = case_fixture(Case("drift", hardware=Hardware("cpu"), arms=arms, tasks=[Task("drift")], same_against_same=True))


@pytest.mark.parametrize("arm", list(CHANGES)[1:])
def test_distance(case, arm):
    """The harmful changes are meant to fail."""
    assert case[arm].answers("drift").agree("control")
