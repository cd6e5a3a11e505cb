"""Arms that read or wrote different amounts have no ratio."""

import random
from statistics import fmean, pstdev

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import fakes
from tests.support.scripted import load, play
from tests.support.simulation import baseline_of, simulated
from tunegate.claims.work import unlike
from tunegate.model.reasons import UnlikeWork
from tunegate.store.baselines import path_of
from tunegate.store.records import write_record

AB = ["ab", "--control=-np 1", "--tuned=-np 2", "--json"]


def arms(**tuned):
    return lambda arm, index: load(**tuned) if arm == "tuned" else load()


@pytest.mark.parametrize(
    ("work", "words"),
    [
        ({"read": 80}, "tuned read 80 tokens a request, and control 800"),
        ({"read": 760}, "tuned read 760 tokens a request, and control 800"),
        ({"wrote": 8}, "tuned wrote 8 tokens a request, and control 64"),
        ({"wrote": 90}, "tuned wrote 90 tokens a request, and control 64"),
    ],
)
@pytest.mark.parametrize("claim", [[], ["--gains=0.1"]])
def test_unlike_work_is_invalid(scripted, work, words, claim):
    found = scripted(arms(speed=367.5, **work), *AB, *claim).json()
    assert {claim["verdict"] for claim in found["claims"] if claim["kind"] == "comparison"} == {"invalid"}
    assert words in found["claims"][0]["notes"][0]


@pytest.mark.parametrize("work", [{"read": 801}, {"read": 790}, {"wrote": 63}, {"requests": 30}])
def test_a_token_more_or_more_requests_are_like_work(scripted, work):
    assert scripted(arms(speed=150.5, **work), *AB).status == 0


def test_replies_that_differ_by_chance_only_delay_the_verdict(scripted):
    def script(arm, index):
        lengths = {"tuned": [60, 60, 66, 66], "control": [64, 64, 62, 62]}[arm]
        return load(150.5 if arm == "tuned" else 100.5, wrote=lengths[(index - 1) % 4])

    assert scripted(script, *AB).status == 0


def test_no_claim_passes_while_the_work_may_be_unlike(scripted):
    def script(arm, index):
        return load(150.5, wrote=(48, 62)[index % 2]) if arm == "tuned" else load()

    found = scripted(script, *AB, "--launches=4").json()
    assert found["verdict"] == "inconclusive"
    assert "The work may be unlike" in found["claims"][0]["notes"][1]


@pytest.mark.parametrize(("speculation", "verdict"), [({"accept_length": 3.9}, "invalid"), ({}, "pass")])
def test_speculation_on_prompts_that_repeat_themselves_is_invalid(scripted, speculation, verdict):
    assert scripted(arms(speed=300.5, repeating_prompts=10, **speculation), *AB).json()["verdict"] == verdict


@pytest.mark.parametrize(("length", "repeating"), [(100, 0), (600, 2)])
def test_prompts_longer_than_their_text_are_counted(cli, recorder, tmp_path, length, repeating):
    (tmp_path / "text").write_text(" ".join(first + second for first in "abcdefgh" for second in "abcdefgh"))
    options = ["--text-file=text", f"--input-len={length}", "--output-len=1", "--num-prompts=2"]
    assert cli(*recorder.args, *options).json()["repeating_prompts"] == repeating


def test_the_best_arm_must_have_done_like_work(tmp_path, monkeypatch):
    play(monkeypatch, arms(speed=367.5, read=80))
    with simulated(fakes.case(), {}, tmp_path) as (case, _):
        assert case.tuned["load"].is_near_best(within=0.05).verdict == "invalid"


@pytest.mark.parametrize(
    ("work", "verdict"),
    [({}, "pass"), ({"read": 80}, "invalid"), ({"read": 760}, "invalid"), ({"wrote": 8}, "invalid")],
)
def test_a_baseline_holds_only_for_like_work(tmp_path, monkeypatch, work, verdict):
    play(monkeypatch, lambda arm, index: load(100.5))
    with simulated(fakes.case(), {}, tmp_path) as (case, _):
        write_record(path_of(tmp_path, "cpu", "fake"), baseline_of(case, 8))
    play(monkeypatch, lambda arm, index: load(120.5, **work))
    with simulated(fakes.case(), {}, tmp_path, baselines=tmp_path) as (case, _):
        assert case.tuned["load"].holds_baseline().verdict == verdict


def test_a_sweep_ranks_no_values_that_did_unlike_work(scripted, cli):
    def script(arm, index):
        return load(367.5, read=80) if arm.endswith("_128") else load()

    found = scripted(script, "sweep", "--vary=-c=128,2048,4096", "--json").json()
    assert found["verdict"] == "invalid"
    assert found["winner"] is None
    assert "128 read 80 tokens a request, and 2048 800" in found["notes"][0]
    assert "Unlike work" in cli("choose", found["run"]).err
    assert "cannot be ranked" in cli("report", found["run"]).out


@pytest.mark.parametrize("read", [80, 760])
def test_a_bisection_names_the_first_build_whose_work_differs(bisected, read):
    found = bisected(lambda number: load() if number < 11 else load(367.5, read=read), "--json").json()
    assert found["verdict"] == "invalid"
    assert found["suspects"] == ["b11"]
    assert f"b11 read {read} tokens a request, and b1 800" in found["notes"][0]


def test_a_bisection_skips_one_build_whose_work_differs(bisected):
    def script(number):
        return load(367.5, read=80) if number == 10 else load(100.5 if number < 11 else 80.5)

    found = bisected(script, "--json").json()
    assert found["suspects"] == ["b10", "b11"]
    assert list(found["skipped"]) == ["b10"]


def metrics_of(lengths):
    return load(read=fmean(lengths), requests=len(lengths), std_input_len=pstdev(lengths))


def test_getting_further_through_a_file_is_like_work_and_cutting_it_is_not():
    alarms = 0
    for seed in range(200):
        draw = random.Random(seed)
        lengths = [round(draw.lognormvariate(6, 0.8)) for _ in range(260)]
        slower = [metrics_of(lengths[:200])] * 2
        alarms += bool(unlike("a", [metrics_of(lengths)] * 2, "b", slower))
        assert unlike("a", [metrics_of([min(length, 256) for length in lengths])] * 2, "b", slower)
    assert alarms == 0


def test_sampled_replies_are_seldom_unlike():
    alarms = 0
    for seed in range(200):
        draw = random.Random(seed)
        ours, theirs = ([load(wrote=draw.gauss(200, 8)) for _ in range(8)] for _ in range(2))
        alarms += any(unlike("a", ours[:count], "b", theirs[:count]) for count in range(1, 9))
    assert alarms <= 4


LAUNCHES = st.lists(st.builds(load, read=st.floats(1, 1e6), requests=st.integers(1, 1000)), min_size=1, max_size=4)


@given(LAUNCHES, LAUNCHES)
def test_likeness_is_mutual_and_all_work_is_like_itself(ours, theirs):
    assert bool(unlike("a", ours, "b", theirs)) == bool(unlike("b", theirs, "a", ours))
    assert not unlike("a", ours, "a", ours)


def test_cut_prompts_are_not_explained_by_getting_further_under_a_duration():
    whole = {"completed": 16, "total_input_tokens": 5800, "std_input_len": 420}
    cut = {"completed": 21, "total_input_tokens": 2100, "std_input_len": 0}
    assert unlike("tuned", [cut], "control", [whole]) == UnlikeWork(
        "read", "tuned", pytest.approx(100), "control", pytest.approx(362.5)
    )
