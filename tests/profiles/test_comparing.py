import gzip
import json
from collections import Counter

import numpy as np
import pytest

from tests.support.traces import LAYER, decoding, event, noisy_copy, step, write
from tunegate.profiles.timeline import profile_in
from tunegate.stats import shares


@pytest.fixture
def explain(cli, tmp_path):
    """Each launch is a path or a list of events."""

    def run(control, tuned, *more):
        options = []
        for side, launches in (("control", control), ("tuned", tuned)):
            for number, launch in enumerate(launches):
                path = write(tmp_path / f"{side}{number}.json", launch) if isinstance(launch, list) else launch
                options.append(f"--{side}-trace={path}")
        return cli("explain", *options, *more)

    return run


def launches(kernels=LAYER, first=0, **options):
    return [decoding(kernels, noise=0.015, seed=seed, **options) for seed in range(first, first + 5)]


def test_a_slower_kernel_is_named_with_its_share_and_the_shares_add_up(explain):
    found = explain(launches(), launches(LAYER | {"rms_norm_kernel": 130}, 5), "--json").json()
    (hotspot,) = found["hotspots"]
    assert hotspot["name"] == "rms_norm_kernel"
    assert hotspot["phase"] == "decode"
    assert hotspot["low"] < 30 / 880 < hotspot["high"]
    for parts in ([hotspot, found["rest"]], found["phases"], found["kinds"]):
        assert sum(part["share"] for part in parts) == pytest.approx(found["total"]["share"])


def test_the_largest_loss_comes_first_and_a_gain_last(explain):
    changed = LAYER | {"gemm_128x64": 200, "rms_norm_kernel": 150, "paged_attention_v2": 400}
    hotspots = explain(launches(), launches(changed, 5), "--json").json()["hotspots"]
    assert explain(launches(), launches(changed | {"gemm_128x64": 250}, 5)).out.splitlines()[3].startswith("paged")
    assert [each["name"] for each in hotspots] == ["paged_attention_v2", "rms_norm_kernel", "gemm_128x64"]


def renamed(old, new, time):
    return {name: time for name, time in LAYER.items() if name != old} | {new: time}


@pytest.mark.parametrize(("old", "new"), [("gemm_128x64", "gemm_256x32"), ("paged_attention_v2", "flash_fwd")])
def test_a_kernel_is_shown_beside_the_one_that_it_replaced(explain, old, new):
    result = explain(launches(), launches(renamed(old, new, LAYER[old] + 88), 5), "--json")
    (hotspot,) = result.json()["hotspots"]
    assert hotspot["name"] == new
    assert hotspot["replaces"] == [old]
    assert hotspot["share"] == pytest.approx(0.1, abs=0.02)


def test_a_kernel_that_was_only_renamed_is_not_blamed(explain):
    tuned = launches(renamed("gemm_128x64", "gemm_256x32", 400), 5)
    assert explain(launches(), tuned, "--json").json()["hotspots"] == []
    assert "gemm_256x32, in place of gemm_128x64" in explain(launches(), tuned).out


def test_traces_of_more_steps_are_no_slower(explain):
    found = explain(launches(), launches(first=5, steps=6), "--json").json()
    assert found["hotspots"] == []
    assert abs(found["total"]["share"]) < 0.03
    assert "scaled to 32 tokens in decode" in found["notes"][0]


def test_fewer_and_longer_steps_for_the_same_prompts_are_a_gain(explain):
    def prefill(steps, time):
        return [step(f"step[EXTEND bs=1 toks={8000 // steps}]", number * time, time) for number in range(steps)] + [
            event("kernel", "gemm", 0, steps * time)
        ]

    assert explain([prefill(16, 100)], [prefill(4, 300)], "--json").json()["total"]["share"] == pytest.approx(-0.25)


def test_work_that_only_moves_into_mixed_steps_is_not_blamed(explain):
    def launch(apart, seed):
        steps = [step("step[EXTEND bs=1]", 0, apart), step("step[MIXED bs=1]", apart, 1000 - apart + seed)]
        return [*steps, event("cpu_op", "aten::mm", 0, 1000 + seed)]

    found = explain([launch(800, n) for n in range(5)], [launch(200, n) for n in range(5)], "--json").json()
    assert found["hotspots"] == []
    assert [round(phase["share"], 1) for phase in found["phases"]] == [-0.6, 0.6]


def test_operators_that_share_only_a_namespace_do_not_replace_each_other(explain):
    found = explain([[event("cpu_op", "aten::mm", 0, 9)]], [[event("cpu_op", "aten::copy_", 0, 9)]], "--json").json()
    assert [part["replaces"] for part in found["unproven"]] == [[], []]


def test_one_file_a_side_shows_differences_and_names_none(explain):
    sides = [decoding()], [decoding(LAYER | {"rms_norm_kernel": 300})]
    found = explain(*sides, "--json").json()
    assert found["hotspots"] == []
    assert found["unproven"][0]["name"] == "rms_norm_kernel"
    assert "no difference can be told from noise" in explain(*sides).out


def test_a_file_that_is_given_twice_is_no_second_launch(explain, tmp_path):
    path = write(tmp_path / "one.json", decoding())
    assert "A copy is not another launch" in explain([path, path], launches()).err


def test_the_page_has_a_flame_graph_in_which_names_stay_text(explain, tmp_path):
    name = 'gemm<script>"\x1b[2J'
    result = explain(launches({name: 100}), launches({name: 200}, 5), "-o", "page.html")
    page = (tmp_path / "page.html").read_text()
    assert 'class="more shown"' in page
    assert "<script>" not in page
    assert "\x1b" not in result.out + page


def test_the_page_cannot_take_the_place_of_a_trace(explain, tmp_path):
    assert "end its name in .html" in explain(launches(), launches(first=5), "-o", "tuned0.json").err
    trace = write(tmp_path / "trace", decoding())
    assert "an input of this command" in explain([trace], launches(), "-o", trace).err


def test_a_loss_on_the_host_blames_no_kernel(explain):
    def launch(loading, seed):
        return [event("cpu_op", "load", 0, loading + seed), event("kernel", "gemm", loading + seed, 500 - seed)]

    found = explain([launch(100, n) for n in range(4)], [launch(200, n) for n in range(4)], "--json").json()
    assert [(each["name"], each["kind"]) for each in found["hotspots"]] == [("load", "host")]


@pytest.mark.parametrize("paired", [True, False])
def test_equal_arms_seldom_get_a_name_and_intervals_hold_their_level(paired):
    draw, named, held = np.random.default_rng(0), 0, 0
    for _ in range(300):
        times = 100 * np.exp(draw.normal(0, 0.05, 12) + draw.normal(0, 0.05, (20, 12)))
        named += any(shares.shown_to_differ([(row[:6], row[6:], 1) for row in times], paired))
        low, high = shares.interval(times[0, :6], times[0, 6:], paired)
        held += low < 0 < high
    assert named <= 10
    assert 255 <= held <= 285


@pytest.mark.parametrize(
    ("file", "facts"),
    [
        ("resnet_0_workers_a", {"steps": 6, "mean_step_ms": 174.8, "kernel_ms": 591.5}),
        ("resnet_0_workers_b", {"steps": 6, "mean_step_ms": 153.0, "kernel_ms": 591.2}),
        ("resnet_4_workers_a", {"steps": 6, "mean_step_ms": 139.7, "kernel_ms": 594.9}),
        ("resnet_4_workers_b", {"steps": 6, "mean_step_ms": 142.8, "kernel_ms": 594.3}),
        ("vllm_b200_prefill", {"steps": 1, "kernels": 768}),
        ("sglang_rocm_decode", {"steps": 1, "kernels": 555, "kernels_in_graphs": 544}),
        ("vllm_rocm_mixed", {"steps": 1, "kernels": 413, "kernels_in_graphs": 361}),
    ],
)
def test_other_peoples_traces_open_with_their_counts(data, file, facts):
    (found,) = profile_in(data / f"outside/profiles/{file}.json.gz").traces
    assert {name: round(getattr(found, name), 1) for name in facts} == facts


def test_resnet_without_workers_is_slower_on_the_host(data, explain):
    sides = ([data / f"outside/profiles/resnet_{n}_workers_{x}.json.gz" for x in "ab"] for n in (4, 0))
    found = explain(*sides, "--json").json()
    largest = max(found["hotspots"] + found["unproven"], key=lambda part: abs(part["share"]))
    assert largest["kind"] == "host"
    assert "DataLoader" in largest["name"]
    assert [each for each in found["hotspots"] if each["kind"] == "device"] == []


@pytest.mark.parametrize("rank", [0, 6])
@pytest.mark.parametrize("file", ["vllm_b200_prefill", "sglang_rocm_decode", "vllm_rocm_mixed"])
def test_a_slowed_kernel_of_a_real_trace_is_named_first(data, explain, file, rank):
    events = json.loads(gzip.decompress((data / f"outside/profiles/{file}.json.gz").read_bytes()))["traceEvents"]
    times = Counter()
    for each in events:
        times[each["name"]] += each["dur"] if each.get("cat") == "kernel" else 0
    slowed = times.most_common()[rank][0]
    control, tuned = [noisy_copy(events, n) for n in range(5)], [noisy_copy(events, n, slowed) for n in range(5, 10)]
    assert explain(control, tuned, "--json").json()["hotspots"][0]["name"] == slowed
