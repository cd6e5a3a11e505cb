"""The tripwire on tails, gaps, host memory and start-up time."""

import pytest

from tests.support import fakes
from tests.support.simulation import launches_of, simulated
from tunegate import Cost
from tunegate.claims.differences import between_arms
from tunegate.model.outcomes import Outcome
from tunegate.model.specs import RunSpec
from tunegate.report.claims import explain
from tunegate.report.lead import lead

HEALTHY = {
    "output_throughput": 100,
    "p99_ttft_ms": 400,
    "p99_itl_ms": 30,
    "max_itl_ms": 40,
    "peak_host_memory_mib": 3000,
    "startup_seconds": 60,
}


def figures(**tuned):
    return {"control": {"load": HEALTHY}, "tuned": {"load": HEALTHY | tuned}}


@pytest.mark.parametrize("metric", list(HEALTHY)[1:])
def test_a_figure_that_is_far_worse_fails_and_is_named(tmp_path, metric):
    with simulated(fakes.case(), figures(**{metric: 3.5 * HEALTHY[metric]}), tmp_path) as (case, _):
        claim = case.tuned.does_not_regress_elsewhere()
    assert claim.verdict == "fail"
    assert [reason.metric for reason in claim.reasons] == [metric]
    assert metric in explain(claim)


@pytest.mark.parametrize("tuned", [{}, {"p99_ttft_ms": 520}, {"p99_itl_ms": 70, "max_itl_ms": 80}])
def test_what_is_not_far_worse_or_does_not_matter_costs_one_block(tmp_path, tuned):
    with simulated(fakes.case(), figures(**tuned), tmp_path) as (case, _):
        assert case.tuned.does_not_regress_elsewhere()
        assert len(launches_of(case)) == 2


@pytest.mark.parametrize(("gap", "verdict"), [(150, "pass"), (900, "fail")])
def test_a_declared_cost_covers_its_tail_up_to_its_size(tmp_path, gap, verdict):
    declared = fakes.case(costs=[Cost("load", "median_tpot_ms", 3.0, "larger batches")])
    with simulated(declared, figures(max_itl_ms=gap), tmp_path) as (case, _):
        assert case.tuned.does_not_regress_elsewhere().verdict == verdict


def test_one_wild_launch_does_not_fail(tmp_path):
    with simulated(fakes.case(), figures(), tmp_path, machine=lambda slot, nth: 0.2 if nth == 1 else 1) as (case, _):
        assert case.tuned.does_not_regress_elsewhere()
        assert len(launches_of(case)) > 2


def test_without_the_claim_the_figure_gets_a_line_under_the_verdict_and_in_explain(tmp_path):
    with simulated(fakes.case(), figures(max_itl_ms=1000), tmp_path, noise=0.001) as (case, _):
        judged = case.tuned["load"].does_not_regress()
        run, evidence = case.loop.context.run, case.loop.evidence()
    run.start(RunSpec())
    run.update(finished=True, outcomes=[Outcome(test="t", status="passed", claims=[judged])])
    verdict, _, far_worse = lead([run]).lines()
    assert verdict.startswith("Verdict: pass")
    assert far_worse.startswith("fake: Far worse, and not claimed: max_itl_ms on load is")
    assert any("Far worse: max_itl_ms" in found.text for found in between_arms(evidence, "tuned", "control"))
