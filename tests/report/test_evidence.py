"""The figures that a reviewer reads: from all the blocks, consistent with each other, and at a stated level."""

import contextlib
import random
import re

import pytest
from msgspec.structs import asdict

from benchmarks import coverage, machines
from cases.gemma4_dense import H100
from tests.support import fakes, h100
from tests.support.in_process import run_session, write_suite
from tests.support.scripted import load, play
from tests.support.simulation import simulated
from tunegate.errors import UnavailableError
from tunegate.model.findings import JudgedClaim
from tunegate.model.outcomes import Outcome
from tunegate.model.specs import RunSpec

AB = ["ab", "--tuned=-np 2"]


def wobbling(speed, arm, index, noise=0.01):
    return load(speed * (1 + random.Random(f"{arm}{index}").gauss(0, noise)))


def test_a_verdict_of_two_blocks_shows_the_figures_of_thirteen(tmp_path, monkeypatch):
    play(monkeypatch, lambda arm, index: wobbling(184 if arm == "tuned" else 100, arm, index))
    text = """
from tunegate.claims.repeats import Repeats
def test_a(case):
    assert holds(case)
def test_b(case):
    case._loop.settle([Repeats(arms=['control', 'tuned'], count=13)])
    assert holds(case)
"""
    write_suite(tmp_path, text, "fakes.case()")
    result = run_session(tmp_path)
    first, second = result.run.record().claims
    assert result.status == 0
    assert first == second
    assert first.launches == 13
    assert 1.8 < first.figures.low < 1.84 < first.figures.high < 1.88
    assert "Intervals are 90%" in result.text


@pytest.mark.parametrize(("good_blocks", "blocks", "verdict"), [(3, 12, "fail"), (11, 16, "inconclusive")])
def test_later_blocks_that_contradict_a_pass_undo_it(tmp_path, monkeypatch, good_blocks, blocks, verdict):
    play(monkeypatch, lambda arm, n: wobbling(80 if arm == "tuned" and n > good_blocks else 100, arm, n, 0.002))
    text = f"""
from tunegate.claims.repeats import Repeats
def test_a(case):
    assert case.tuned["load"].does_not_regress()
def test_b(case):
    case._loop.settle([Repeats(arms=['control', 'tuned'], count={blocks})])
    assert case.tuned.never_logs("x")
"""
    write_suite(tmp_path, text, "fakes.case()")
    result = run_session(tmp_path)
    assert result.status == 1
    assert result.run.record().verdict == verdict
    assert "the later ones contradict that" in result.text


def test_one_wild_block_after_a_pass_does_not_undo_it(scripted):
    result = scripted(lambda arm, n: wobbling(50 if (arm, n) == ("tuned", 6) else 100, arm, n, 0.002), "ab", "--same")
    assert result.status == 0


def test_precision_launches_until_the_figures_are_that_sharp(scripted):
    def script(arm, index):
        return wobbling(200 if arm == "tuned" else 100, arm, index, 0.02)

    quick, sharp = (scripted(script, *AB, *more, "--json").json()["claims"][0] for more in ([], ["--precision=2%"]))
    assert (quick["high"] / quick["low"]) ** 0.5 > 1.02 >= (sharp["high"] / sharp["low"]) ** 0.5
    assert quick["launches"] < sharp["launches"] < 16
    missed = scripted(script, *AB, "--precision=0.1%")
    assert missed.status == 0
    assert "Not as sharp as the 0.1% that was asked for" in missed.out
    assert "between 0 and 1" in scripted(script, *AB, "--precision=2").err


def test_precision_under_pytest(tmp_path):
    write_suite(tmp_path, "def test_a(case):\n    assert holds(case)", "fakes.case()")
    (claim,) = run_session(tmp_path, "--tunegate-precision=0.5%").run.record().claims
    assert claim.figures.margin <= 0.005


@pytest.mark.parametrize("change", [0, -0.05, 0.3])
def test_the_shown_intervals_hold_the_truth_nine_times_in_ten(change):
    assert 0.88 <= coverage.share_held(machines.normal(0.015), change, trials=500) <= 0.95


def test_arms_that_did_unlike_work_get_no_change_in_the_table(scripted, cli):
    run = scripted(lambda arm, _: load(wrote=6 if arm == "tuned" else 64), *AB, "--json").json()["run"]
    assert "| load | output tok/s | 100 | 100 | - |" in cli("report", run).out


def test_a_comment_has_the_commands_and_no_value_that_sets_no_arm_apart(cli, monkeypatch):
    monkeypatch.setenv("TUNEGATE_INSTALL_LLAMACPP", fakes.ENGINE)
    arms = ["--env=LICENCE=ours-alone", "--tuned-env=MODE=a b", f"--model={fakes.ENGINE}"]
    run = cli("ab", *arms, "--input-len=8", "--smoke", "--json").json()["run"]
    (ran,) = [part for part in cli("report", run).out.split("<details>") if "Model, builds" in part]
    assert f"LICENCE=... MODE='a b' {fakes.ENGINE} -m" in ran
    assert "ours-alone" not in ran


@pytest.fixture(scope="module")
def h100_run(tmp_path_factory):
    world = h100.engines(random.Random(0), 80)
    with simulated(H100, folder=tmp_path_factory.mktemp("runs"), baselines=h100.QUOTED, **world) as (case, claims):
        run = case.loop.context.run
        run.start(RunSpec(words=["-m", "h100"]))
        for _, test in h100.tests():
            with contextlib.suppress(UnavailableError):
                test(case)
    outcomes = [Outcome(test="t::t", status="passed", claims=[JudgedClaim(**asdict(claim)) for claim in claims])]
    run.update(finished=True, outcomes=outcomes)
    return run


def rows_of(markdown):
    return [line.strip("| ").split(" | ") for line in markdown.splitlines() if line.startswith("| ")]


def test_the_h100_table_has_every_row_and_column_of_the_quoted_one(cli, h100_run):
    markdown = cli("report", h100_run.path).out
    header, _, *rows = rows_of(markdown.partition("Intervals are 90%")[0])
    assert header[:6] == ["workload", "metric", "control", "tuned", "published", "vllm"]
    assert header[6:] == [*(f"tuned against {arm}" for arm in ("control", "published", "vllm")), "gap to vllm closed"]
    table = {tuple(row[:2]): dict(zip(header, row, strict=True)) for row in rows}
    quoted = h100.quoted_figures()
    names = {
        "output tok/s": "output_throughput",
        "median TTFT, ms": "median_ttft_ms",
        "median TPOT, ms": "median_tpot_ms",
    }
    for workload in ("summ", "chat"):
        for name, metric in names.items():
            row = table[workload, name]
            figures = {arm: float(row[arm].replace(",", "")) for arm in header[2:6]}
            assert figures == pytest.approx(
                {arm: quoted[arm][workload][metric] for arm in quoted} | {"control": figures["control"]}, rel=0.04
            )
            for arm in ("control", "published", "vllm"):
                size, way = re.match(r"([\d.]+)% (\w+) \(", row[f"tuned against {arm}"]).groups()
                assert way in (("lower", "higher") if metric.endswith("_ms") else ("slower", "faster"))
                assert float(size) == pytest.approx(100 * abs(figures["tuned"] / figures[arm] - 1), abs=0.6)
    assert float(table["summ", "output tok/s"]["gap to vllm closed"][:-1]) == pytest.approx(10.5, abs=2)
    assert table["mmlu, N=500, seed 0", "accuracy"]["tuned"] == "0.780"
    for fact in ("Capping chunked_prefill_size", "2 x NVIDIA H100", "google/gemma-4-31B-it", "8000 tokens in"):
        assert fact in markdown


def test_the_figures_of_every_claim_give_its_ratio(h100_run):
    claims = [claim.figures for claim in h100_run.record().claims if claim.ratio]
    assert {bool(found.yardstick) and found.yardstick.is_a_ratio for found in claims} == {True, False}
    for found in claims:
        divisor = found.control
        if found.yardstick:
            divisor = found.yardstick.value * (found.control if found.yardstick.is_a_ratio else 1)
        assert found.ratio == pytest.approx(found.tuned / divisor)
        assert found.low is None or found.low <= found.ratio <= found.high


def test_the_page_draws_the_intervals_first_and_folds_the_other_plots(cli, h100_run):
    page = cli("report", h100_run.path, "--format=html").out
    assert (
        page.index('class="interval"')
        < page.index("<table")
        < page.index("<details><summary>Plots")
        < page.index("<figure")
    )
