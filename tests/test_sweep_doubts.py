"""What a sweep says where its launches settle little."""

import pytest

from tests.support.scripted import load

SWEEP = ["sweep", "--vary=-x=a,b,c", "--goodput=ttft:200"]


def within_limits(goodput):
    share, ttft = (1, 120.5) if goodput else (0, 260.5)
    return load(request_goodput=goodput, share_within_limits=share, median_ttft_ms=ttft)


@pytest.mark.parametrize("unlucky", range(1, 5))
def test_one_launch_without_goodput_does_not_drop_the_best_value(scripted, unlucky):
    def script(arm, index):
        return within_limits(0 if (arm[-1], index) == ("a", unlucky) else {"a": 9.5, "b": 6.5, "c": 3.5}[arm[-1]])

    found = scripted(script, *SWEEP, "--launches=8", "--json").json()
    assert found["winner"] == "a"
    assert "a misses the limits" in found["notes"][0]
    assert found["notes"][1] == "Its median_ttft_ms reached 260.5, over the limit of 200."
    assert found["values"][0]["figure"] == pytest.approx(9.5)


def test_a_value_that_never_meets_the_limits_shows_its_latencies(scripted):
    found = scripted(lambda arm, index: within_limits({"a": 0, "b": 6.5, "c": 3.5}[arm[-1]]), *SWEEP, "--json").json()
    assert found["winner"] == "b"
    assert found["notes"] == []
    assert found["values"][0]["launches"] == 2
    assert found["values"][0]["latencies"]["median_ttft_ms"] == 260.5


def test_one_launch_of_each_value_is_no_tie(scripted):
    text = scripted(lambda arm, index: load(100 if arm[-1] == "a" else 85), "sweep", "--vary=-x=a,b", "--budget=1").out
    assert "tied" not in text
    assert "a leads after one block, and the noise is not known yet" in text
