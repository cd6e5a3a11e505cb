import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import fakes
from tests.support.simulation import simulated, speeds
from tunegate import Arm, Case, Cost, Hardware, Knob, Process, Task, TunegateError, Workload

GOOD = {
    Hardware: {"name": "cpu"},
    Process: {"role": "server"},
    Arm: {"engine": "vllm", "model": "m"},
    Workload: {"input_len": 1, "output_len": 1, "num_prompts": 1},
    Cost: {"workload": "load", "metric": "median_ttft_ms", "size": 0.1, "reason": "known"},
    Task: {"name": "mmlu"},
    Knob: {"name": "k", "values": {}, "workload": "load"},
    Case: {"name": "c", "hardware": Hardware("cpu"), "arms": {"tuned": Arm("vllm", "m")}},
}


@pytest.mark.parametrize(
    ("kind", "field", "value"),
    [
        (Case, "hardware", "cpu"),
        (Case, "tasks", ["mmlu"]),
        (Case, "tasks", Task("mmlu")),
        (Case, "arms", [Arm("vllm", "m")]),
        (Case, "ready_timeout", "30m"),
        (Case, "ready_timeout", 0),
        (Case, "latency_tolerance", 0),
        (Case, "tolerance", float("nan")),
        (Arm, "env", "A=1"),
        (Arm, "env", {"A": 1}),
        (Arm, "env", {"TUNEGATE_INSTALL_VLLM": "/opt/new"}),
        (Arm, "args", {"--tp": 2}),
        (Arm, "args", [("--tp", 2)]),
        (Arm, "url", "localhost:8000"),
        (Arm, "url", "http://127.0.0.1:port"),
        (Arm, "args", {"-np", "2"}),
        (Workload, "num_prompts", 100_000_000),
        (Workload, "input_len", True),
        (Workload, "prompt_kind", "naturel"),
        (Hardware, "gpus", "2"),
        (Task, "n", 5.5),
        (Case, "hardware", {"name": "cpu"}),
        (Case, "workloads", {"load": {"input_len": 1, "output_len": 1, "num_prompts": 1, "max_concurency": 1}}),
    ],
)
def test_a_bad_value_is_refused_by_the_name_of_its_field(kind, field, value):
    with pytest.raises(TunegateError, match=field):
        kind(**GOOD[kind] | {field: value})


def test_the_error_names_the_type_and_the_value():
    with pytest.raises(TunegateError, match=r"Arm's env must be Mapping\[str, str\], not \{'A': 1\}"):
        Arm("vllm", "m", env={"A": 1})


@pytest.mark.parametrize("fields", [{"model": "m\0"}, {"args": ["a\0"]}, {"env": {"A": "\0"}}])
def test_what_no_process_can_be_given_is_refused(fields):
    with pytest.raises(TunegateError, match="NUL"):
        Arm(**GOOD[Arm] | fields)


def test_a_float_of_numpy_is_a_number():
    assert Case(**GOOD[Case], tolerance=np.float64(0.1)).tolerance == 0.1


anything = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5) | st.binary(max_size=2),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=3,
)


@pytest.mark.parametrize("kind", GOOD)
@given(data=st.data(), value=anything)
def test_any_value_is_taken_or_refused_with_our_own_error(kind, data, value):
    field = data.draw(st.sampled_from(list(kind.__dataclass_fields__)))
    with warnings.catch_warnings(record=True):
        try:
            made = kind(**GOOD[kind] | {field: value})
        except TunegateError:
            return
    assert isinstance(made, kind)


def test_what_may_be_a_percentage_is_warned_of_and_still_taken(tmp_path):
    with pytest.warns(UserWarning, match="5 means 500%. For 5%, write 0.05"):
        assert fakes.case(latency_tolerance=5).latency_tolerance == 5
    with pytest.warns(UserWarning, match="15 means 1500%"):
        Cost("load", "median_ttft_ms", 15, "known")
    with (
        simulated(fakes.case(), speeds(control=1, tuned=1), tmp_path) as (case, _),
        pytest.warns(UserWarning, match="at_least is a fraction"),
    ):
        case.tuned["load"].gains(at_least=20)
    with warnings.catch_warnings(record=True) as raised:
        Cost("load", "median_ttft_ms", 3.0, "meant")
    assert raised == []


def test_an_arm_that_serves_nothing_is_no_rival(tmp_path):
    arms = {"control": fakes.arm(resolve_only=True), "tuned": fakes.arm()}
    with (
        simulated(fakes.case(arms=arms), {}, tmp_path) as (case, _),
        pytest.raises(TunegateError, match="control only"),
    ):
        case.tuned["load"].gains(at_least=0.1, over="control")


@pytest.mark.parametrize(
    ("name", "gpus"), [("h100", 1), ("gpu", 1), ("cpu", 0), ("big_cpu", 0), ("local", 0), ("h100_farm", 1)]
)
def test_hardware_that_names_a_gpu_has_one(name, gpus):
    assert fakes.case(hardware=Hardware(name)).hardware.gpus == gpus


@pytest.mark.parametrize(
    ("bounds", "verdict"),
    [({"at_least": 99, "at_most": 101}, "pass"), ({"at_least": 101}, "fail"), ({"at_most": 99}, "fail")],
)
def test_measures_holds_a_figure_to_its_bounds(tmp_path, bounds, verdict):
    with simulated(fakes.case(), speeds(tuned=100), tmp_path, noise=0) as (case, _):
        assert case.tuned["load"].measures("output_throughput", **bounds).verdict == verdict
