"""The profilers of real vLLM and SGLang, for one launch each. benchmarks/profiles.py compares two arms."""

from pathlib import Path

import pytest

from benchmarks.engine_replies import SGLANG, VLLM
from tunegate import Case, Hardware, Workload
from tunegate.claims.repeats import Works
from tunegate.experiment.loop import Context, Loop
from tunegate.experiment.rigs.engines import EngineRig
from tunegate.model.specs import Profile
from tunegate.profiles.timeline import profile_in
from tunegate.store.runs import Run

LOAD = Workload(input_len=16, output_len=4, num_prompts=1, warmup=0)


@pytest.mark.parametrize("arm", [VLLM, SGLANG], ids=["vllm", "sglang"])
def test_the_trace_has_the_steps_of_the_load_and_no_speed_is_stored(arm, tmp_path):
    case = Case("one", hardware=Hardware("cpu"), arms={"only": arm}, workloads={"load": LOAD})
    context = Context(Run(tmp_path), purpose=Profile("one", "only", "", "load", 1, str(tmp_path)))
    with context.held:
        loop = Loop(case, context, EngineRig(case, context))
        assert loop.settle([Works(arm="only")])[0]
        (launch,) = loop.evidence().history
    profile = profile_in(Path(tmp_path, "one/only-1.profile"))
    assert profile.tokens["prefill"] == 16
    assert 3 <= profile.tokens["decode"] <= 4  # an engine that schedules ahead runs one more
    assert {place.phase for place in profile.ms if place.path[-1] == "aten::embedding"} == {"prefill", "decode"}
    assert launch.measurements == {}
    assert launch.profiled.metrics["mean_prefill_ms"] > launch.profiled.metrics["mean_queue_ms"] > 0
