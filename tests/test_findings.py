"""Why a claim has no verdict is a type, and what a test or a program reads of a claim is flat."""

import time

import msgspec
import pytest

from tests.support import fakes
from tests.support.simulation import simulated, speeds
from tunegate.model.findings import Finding, JudgedClaim, LogLines, Ratio, Verdict
from tunegate.model.reasons import (
    AtBlockLimit,
    MaybeUnlikeWork,
    OutOfBudget,
    SameArms,
    SpoiledLaunch,
    UnlikeWork,
)
from tunegate.report.claims import figure_rows
from tunegate.report.results import as_json
from tunegate.system.redaction import learn, redact

EQUAL = speeds(control=100, tuned=100)


def judged(folder, figures=EQUAL, case=None, **world):
    with simulated(case or fakes.case(), figures, folder, **world) as (experiment, _):
        return experiment.tuned["load"].does_not_regress(tolerance=0.05)


def reading(**tokens):
    done = {"output_throughput": 100, "completed": 10, "std_input_len": 0}
    return {arm: {"load": done | {"total_input_tokens": 10 * each}} for arm, each in tokens.items()}


def test_a_spent_budget(tmp_path):
    assert judged(tmp_path, deadline=time.time() - 1).reason == OutOfBudget()


def test_the_limit_of_blocks(tmp_path):
    assert judged(tmp_path, case=fakes.case(max_launches=2), noise=0.5).reason == AtBlockLimit(2)


def test_arms_that_are_the_same(tmp_path):
    claim = judged(tmp_path, settings={"control": {"n": 1}, "tuned": {"n": 1}})
    assert isinstance(claim.reason, SameArms)


def test_an_arm_that_keeps_crashing(tmp_path):
    claim = judged(tmp_path, crashes={("tuned", 1), ("tuned", 2)})
    assert isinstance(claim.reason, SpoiledLaunch)
    assert claim.reason.arm == "tuned"


def test_unlike_work_has_the_amounts(tmp_path):
    claim = judged(tmp_path, reading(control=800, tuned=80), noise=0)
    assert claim.reason == UnlikeWork("read", "tuned", pytest.approx(80), "control", pytest.approx(800), "load")


def test_the_decisive_reason_comes_first_and_the_others_are_kept(tmp_path):
    claim = judged(tmp_path, reading(control=800, tuned=720), case=fakes.case(max_launches=2), noise=0.04)
    assert list(map(type, claim.finding.reasons)) == [AtBlockLimit, MaybeUnlikeWork]
    assert claim.notes[:2] == list(map(str, claim.finding.reasons))


def test_a_claim_with_a_verdict_has_no_reason(tmp_path):
    claim = judged(tmp_path, noise=0.001)
    assert claim
    assert claim.reason is None
    assert "reason" not in as_json(claim)


def test_a_stored_claim_keeps_the_types_of_its_finding_and_its_reason(tmp_path):
    claim = judged(tmp_path, case=fakes.case(max_launches=2), noise=0.5)
    stored = msgspec.json.decode(msgspec.json.encode(claim), type=JudgedClaim)
    assert type(stored.finding) is Ratio
    assert stored.finding == claim.finding


def test_the_json_of_a_claim_is_flat(tmp_path):
    claim = judged(tmp_path, case=fakes.case(max_launches=2), noise=0.5)
    document = as_json(claim)
    about_the_claim = {"case", "kind", "arm", "against", "workload", "metric", "statement"}
    figures = {"tuned", "control", "ratio", "low", "high", "level", "launches"}
    assert set(document) == about_the_claim | figures | {"verdict", "reason", "notes", "differences"}
    assert document["reason"] == {"type": "AtBlockLimit", "blocks": 2}
    assert document["notes"] == claim.notes


def test_a_table_leaves_out_the_verb(tmp_path):
    claim = judged(tmp_path)
    assert claim.statement == "is within 5% of control"
    assert figure_rows([claim])[0][2] == "within 5% of control"


def test_a_test_may_read_the_fields_of_any_shape(tmp_path):
    with simulated(fakes.case(), EQUAL, tmp_path, logs={"tuned": "4 slots"}) as (experiment, _):
        logged = experiment.tuned.logs(r"(?P<n>\d) slots")
        compared = experiment.tuned["load"].does_not_regress()
    assert isinstance(logged.finding, LogLines)
    assert logged.values == {"n": "4"}
    assert logged.low is None
    assert logged.flips == []
    assert compared.low < compared.ratio < compared.high
    assert compared.values == {}
    assert compared.difference is None
    with pytest.raises(AttributeError, match="no attribute 'ration'"):
        _ = compared.ration


@pytest.mark.parametrize("secret", ["wrote", "hunter2"])
def test_a_secret_leaves_a_stored_claim_readable_and_is_not_in_it(secret):
    learn([secret])
    reason = UnlikeWork("wrote", f"builds/{secret}", 80, "b", 800)
    finding = Finding(verdict=Verdict.INVALID, reasons=[reason])
    claim = JudgedClaim(case="c", kind="sweep", predicate="", finding=finding, log_paths=[f"runs/{secret}/a.log"])
    stored = msgspec.json.encode(redact(msgspec.to_builtins(claim)))
    assert secret.encode() not in stored
    assert isinstance(msgspec.json.decode(stored, type=JudgedClaim).reason, UnlikeWork)
