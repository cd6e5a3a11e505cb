"""A bisection never answers "nothing" about what it could not see."""

import json

import pytest

from tests.support.scripted import load

STALLED = "4 of 4 requests failed: stalled: no token for 600 s (4)"
LIMITS = "--goodput=ttft:200"


def paced(slowdown):
    return load(100.5, mean_e2el_ms=400.5 * slowdown, median_tpot_ms=20.5 * slowdown)


@pytest.fixture(params=["rate", "trace", "think"])
def pace(request, tmp_path):
    rows = [{"timestamp": 1000 * second, "input_length": 8, "output_length": 4} for second in range(4)]
    (tmp_path / "trace.jsonl").write_text("\n".join(map(json.dumps, rows)))
    options = {"rate": ["--request-rate=2"], "trace": ["--trace=trace.jsonl"], "think": ["--turns=2", "--think-time=5"]}
    return options[request.param]


def test_paced_traffic_is_bisected_by_latency(bisected, pace):
    found = bisected(lambda number: paced(1 if number < 11 else 3), *pace, "--json").json()
    assert found["first_bad"] == "b11"
    assert found["metric"] == "mean_e2el_ms"
    assert found["change"]["ratio"] == pytest.approx(3, rel=0.01)


def test_the_throughput_of_paced_traffic_clears_no_build(bisected, pace):
    result = bisected(lambda number: paced(1 if number < 11 else 3), *pace, "--metric=output_throughput")
    assert result.status == 3
    assert "The client sets the output_throughput" in result.out


def test_paced_traffic_is_swept_by_latency(scripted, pace):
    found = scripted(lambda arm, index: paced(int(arm[-1])), "sweep", "--vary=-x=3,1,2", *pace, "--json").json()
    assert found["winner"] == "1"


def test_a_gain_under_paced_traffic_is_one_in_latency(scripted, pace):
    def script(arm, index):
        return paced(1 if arm == "tuned" else 3)

    assert scripted(script, "ab", "--tuned=-np 2", "--gains=0.5", *pace).status == 0


def test_a_few_slow_requests_fail_under_paced_traffic(scripted, pace):
    def script(arm, index):
        return load(100.5, mean_e2el_ms=800.5 if arm == "tuned" else 400.5)

    assert scripted(script, "ab", "--tuned=-np 2", *pace).status == 1


def test_a_goodput_that_falls_to_zero_is_found(bisected):
    def script(number):
        return load(request_goodput=4.5 if number < 11 else 0)

    found = bisected(script, LIMITS, "--json").json()
    assert found["verdict"] == "fail"
    assert found["first_bad"] == "b11"
    assert found["change"]["ratio"] == 0
    assert "Against b10, request_goodput fell to 0" in bisected(script, LIMITS).out


def test_a_goodput_that_rises_from_zero_is_found(bisected):
    found = bisected(lambda number: load(request_goodput=4.5 * (number >= 6)), LIMITS, "--improvement", "--json").json()
    assert found["first_bad"] == "b6"
    assert found["change"] is None


def test_a_goodput_that_was_always_zero_clears_no_build(bisected):
    result = bisected(lambda number: load(request_goodput=0), LIMITS)
    assert result.status == 3
    assert "was 0 at both ends" in result.out


@pytest.mark.parametrize("first", [2, 3, 9, 14, 16])
def test_the_first_of_the_builds_that_time_out_is_named(bisected, first):
    found = bisected(lambda number: load(100.5) if number < first else STALLED, "--json").json()
    assert found["verdict"] == "fail"
    assert found["first_bad"] == f"b{first}"
    assert found["last_good"] == f"b{first - 1}"
    assert STALLED in found["notes"][0]


def test_figures_go_by_the_builds_that_gave_them(bisected):
    text = bisected(lambda number: load(100.5) if number < 14 else STALLED).out
    assert text.startswith("The failures came with b14.")
    assert "From b1 to b13, output_throughput" in text
    assert "b13 is not 2% worse than b1" in text


def test_many_failing_builds_are_halved_and_not_walked(bisected):
    found = bisected(lambda number: load(100.5) if number < 100 else STALLED, "--json", builds=512).json()
    assert found["first_bad"] == "b100"
    assert found["launches"] < 30


def test_one_broken_build_is_not_taken_for_the_start_of_the_failures(bisected):
    found = bisected(lambda number: STALLED if number == 9 or number >= 14 else load(100.5), "--json").json()
    assert found["first_bad"] == "b14"


def test_a_slowdown_before_the_failures_comes_first(bisected):
    found = bisected(lambda number: STALLED if number >= 14 else load(100.5 if number < 5 else 80.5), "--json").json()
    assert found["first_bad"] == "b5"
    assert "b14 is the first build that fails" in found["notes"][0]


def test_builds_that_never_start_are_named_but_not_judged(bisected):
    crashes = {(f"build{number}", index) for number in (14, 15, 16) for index in range(9)}
    found = bisected(lambda number: load(100.5), "--json", crashes=crashes).json()
    assert found["verdict"] == "inconclusive"
    assert found["first_bad"] == "b14"


def test_a_build_that_fails_once_is_not_blamed(scripted, tmp_path):
    (tmp_path / "builds.txt").write_text("b1\nb2\nb3\n")
    found = scripted(
        lambda arm, index: STALLED if (arm, index) == ("build3", 1) else load(100.5),
        *("bisect", "--builds=builds.txt", "--json"),
    ).json()
    assert found["verdict"] == "inconclusive"
    assert found["first_bad"] is None
