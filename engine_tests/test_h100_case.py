import pytest

from engine_tests.scaled.cards import MIB_OF_80_GB, run_scaled
from tunegate.model.records import series
from tunegate.report.results import result_of


@pytest.fixture(scope="module")
def run(tiny_models, tmp_path_factory):
    # Blocks of all the arms need fewer starts than a block for each comparison.
    # No speed is asserted, so the minutes of the check for waits are saved.
    options = ["--tunegate-launches=2", "--tunegate-rig=slices"]
    return run_scaled(tmp_path_factory.mktemp("scaled"), tiny_models, MIB_OF_80_GB, *options)


def claims(run, *kinds):
    return [result_of(claim) for claim in run.record().claims if claim.kind in kinds]


def test_every_launch_is_valid_and_every_test_is_judged(run):
    assert [problem for launch in run.case("gemma4_dense").launches() for problem in launch.all_problems()] == []
    assert [m.warnings for each in run.case("gemma4_dense").launches() for m in each.measurements.values()] == [[]] * 16
    assert run.record().finished
    assert [o.test for o in run.record().outcomes if not o.claims and "MMLU" not in o.message] == []


def test_the_tuning_is_in_effect_where_it_should_be_and_nowhere_else(run):
    found = claims(run, "log", "setting", "drift")
    assert {claim.arm for claim in found} == {"tuned", "moe", "explicit", "nested", "vllm"}
    assert [claim for claim in found if not claim] == []
    lines = [line for claim in found if claim.arm == "tuned" for line in claim.lines]
    assert ["[gemma4 dense override] " in line for line in lines] == [True, True]


def test_speed_claims_get_real_verdicts(run):
    # Whether they pass says nothing: a CPU has no reason to gain as an H100 does.
    found = claims(run, "comparison", "baseline", "gap")
    assert len(found) == 13
    assert [claim for claim in found if claim.verdict == "invalid" or claim.launches != 2] == []
    launches = run.case("gemma4_dense").launches()
    for claim in claims(run, "comparison"):
        own, other = (series(launches, arm, claim.workload, claim.metric) for arm in (claim.arm, claim.against))
        ratios = [one / another for one, another in zip(own, other, strict=True)]
        assert min(ratios) * 0.99 <= claim.ratio <= max(ratios) * 1.01
    assert all("vLLM's compilation" in " ".join(claim.notes) for claim in claims(run, "gap"))


def test_the_replies_are_scored_on_both_engines(run):
    assert [claim.verdict for claim in claims(run, "replies")] == ["pass", "pass"]
    launches = [each for each in run.case("gemma4_dense").launches() if each.measurements]
    assert {each.arm for each in launches if any(s.replies for s in each.scorings)} == {each.arm for each in launches}


def test_natural_prompts_have_exactly_the_length_that_was_asked_for(run):
    launches = [each for each in run.case("gemma4_dense").launches() if each.measurements]
    assert {each.arm for each in launches} == {"control", "tuned", "published", "vllm"}
    for name, tokens in (("summ", 4 * 400), ("chat", 4 * 50)):
        assert {each.measurements[name].metrics["total_input_tokens"] for each in launches} == {tokens}


def test_speculated_tokens_are_counted_rightly(run):
    launch = next(each for each in run.case("gemma4_dense").launches() if each.arm == "vllm")
    metrics = launch.measurements["chat"].metrics
    assert metrics["total_output_tokens"] == 4 * 50
    assert 1.5 < metrics["accept_length"] <= 4
    assert launch.settings["api_server_count"] == 1


def test_random_weights_do_not_pass_as_parity(run):
    if not (found := claims(run, "accuracy")):
        pytest.skip("MMLU could not be had: set TUNEGATE_MMLU_DIR")
    assert (found[0].verdict, "Cut off at max_tokens" in found[0].notes[0]) == ("invalid", True)
