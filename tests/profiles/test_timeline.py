import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.traces import decoding, event, step, write
from tunegate.errors import InputError
from tunegate.profiles import events as reader
from tunegate.profiles.timeline import profile_in


@pytest.fixture
def microseconds(tmp_path):
    """By phase, kind and what ran."""

    def read(events):
        times = profile_in(write(tmp_path / "trace.json", events)).ms
        return {(place.phase, place.kind, place.path[-1]): round(1000 * ms, 6) for place, ms in times.items()}

    return read


def test_an_operator_has_the_time_that_its_callees_leave(microseconds):
    events = [
        event("cpu_op", "aten::mm", 20, 50),
        event("cpu_op", "aten::linear", 10, 70),
        step("step[DECODE bs=1]", 0, 100),
    ]
    assert microseconds(events) == {
        ("decode", "host", "aten::mm"): 50,
        ("decode", "host", "aten::linear"): 20,
        ("decode", "host", "Python between operators"): 30,
    }


def test_streams_that_overlap_share_their_time(microseconds):
    events = [event("kernel", "gemm", 0, 100, lane=1), event("kernel", "all_reduce", 60, 60, lane=2)]
    assert microseconds(events) == {("all", "device", "gemm"): 80, ("all", "device", "all_reduce"): 40}


def test_a_host_that_waits_for_the_device_has_no_time(microseconds):
    events = [event("cuda_runtime", "cudaStreamSynchronize", 0, 100), event("kernel", "gemm", 0, 90)]
    assert microseconds(events) == {("all", "device", "gemm"): 90, ("all", "host", "cudaStreamSynchronize"): 10}


def test_a_kernel_is_of_the_step_that_launched_it_however_late_it_runs(microseconds):
    events = [step("step[EXTEND bs=1 toks=9]", 0, 10), step("step[DECODE bs=1]", 10, 200)]
    events += [
        event("cuda_runtime", "cudaGraphLaunch", 1, 2, correlation=5),
        event("cuda_runtime", "launch", 11, 2, correlation=6),
    ]
    events += [event("kernel", "first", 20, 30, correlation=5), event("kernel", "second", 50, 30, correlation=5)]
    events += [
        event("kernel", "without a launch", 80, 5, correlation=99),
        event("kernel", "third", 90, 30, correlation=6),
    ]
    kernels = {name: phase for phase, kind, name in microseconds(events) if kind == "device"}
    assert kernels == {"first": "prefill", "second": "prefill", "without a launch": "prefill", "third": "decode"}


@pytest.mark.parametrize(
    ("name", "phase"),
    [
        ("step[EXTEND bs=15 toks=15360]", "prefill"),
        ("step[DRAFT bs=15 toks=15360]", "prefill"),
        ("step[DRAFT bs=15]", "decode"),
        ("step[VERIFY bs=15]", "decode"),
        ("step[MIXED bs=15]", "mixed"),
        ("execute_context_1(888)_generation_0(0)", "prefill"),
        ("execute_context_0(0)_generation_10(10)", "decode"),
        ("execute_8192_context_9(sq8155sk8430)_generation_37(sq37sk34489)", "mixed"),
        ("ProfilerStep#4", "all"),
    ],
)
def test_the_engines_steps_give_the_phase(microseconds, name, phase):
    assert microseconds([step(name, 0, 10), event("cpu_op", "op", 0, 10)]) == {(phase, "host", "op"): 10}


def test_a_program_that_only_slept_was_idle(microseconds):
    assert microseconds([event("phase", "decode", 0, 10)]) == {("decode", "idle", "nothing that the profiler sees"): 10}


def test_ranks_are_averaged_and_a_front_end_is_left_out(tmp_path):
    write(tmp_path / "rank0.json.gz", decoding({"gemm": 100}, steps=1))
    write(tmp_path / "rank1.json.gz", decoding({"gemm": 300}, steps=1))
    write(tmp_path / "front.json.gz", [event("cpu_op", "tokenise", 0, 9000)])
    profile = profile_in(tmp_path)
    assert sum(profile.ms.values()) == pytest.approx(0.23)
    assert profile.tokens == {"decode": 8}


SPANS = st.tuples(
    st.sampled_from(["kernel", "cpu_op", "spin"]), st.integers(0, 50), st.integers(1, 30), st.integers(1, 2)
)


@given(st.lists(SPANS, min_size=1, max_size=12))
def test_the_parts_add_up_to_the_time_that_passed(tmp_path_factory, spans):
    events = [event(category, f"op{start % 3}", start, time, lane) for category, start, time, lane in spans]
    profile = profile_in(write(tmp_path_factory.getbasetemp() / "any.json", events))
    passed = max(start + time for _, start, time, _ in spans) - min(start for _, start, _, _ in spans)
    busy = {
        moment for category, start, time, _ in spans if category == "kernel" for moment in range(start, start + time)
    }
    assert 1000 * sum(profile.ms.values()) == pytest.approx(passed)
    assert 1000 * sum(ms for place, ms in profile.ms.items() if place.kind == "device") == pytest.approx(len(busy))


WHOLE = json.dumps({"traceEvents": decoding()}, indent=2)


@pytest.mark.parametrize(
    "content",
    [
        WHOLE.encode("utf-16"),
        WHOLE.replace("\n", "\r\n").encode("utf-8-sig"),
        gzip.compress(WHOLE.encode()),
        json.dumps(decoding()).encode(),
    ],
    ids=["utf-16", "windows", "gzip", "a bare array"],
)
def test_a_trace_reads_alike_however_it_was_saved(tmp_path, content):
    (tmp_path / "saved").write_bytes(content)
    assert profile_in(tmp_path / "saved").ms == profile_in(write(tmp_path / "clean.json", decoding())).ms


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (WHOLE[:900], "damaged or cut short after"),
        ('{"traceEvents": [' + "[" * 100_000, "nested too deeply"),
        ('{"traceEvents": [{"ph": "X", "ts": "soon"}]}', "event 1 cannot be read"),
        ('{"traceEvents": []}', "no trace with operators or kernels"),
        ('{"completed": 3}', "it has no traceEvents"),
        ("", "it has no traceEvents"),
        ("a.json\0\0\0" + WHOLE, "unpack it first"),
    ],
    ids=range(7),
)
def test_a_bad_file_gets_its_cause(tmp_path, text, cause):
    (tmp_path / "bad.json").write_text(text)
    with pytest.raises(InputError, match=cause):
        profile_in(tmp_path / "bad.json")


def test_a_file_over_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "MAX_BYTES", 2**20)
    with pytest.raises(InputError, match="over the limit of 1 MiB"):
        profile_in(write(tmp_path / "large.json.gz", decoding(steps=2000)))
