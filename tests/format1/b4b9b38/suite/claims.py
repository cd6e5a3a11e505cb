import pytest
import world

from tunegate.plugin import case_fixture

measured, quoted, broken = case_fixture(world.MEASURED), case_fixture(world.QUOTED), case_fixture(world.BROKEN)

CLAIMS = {
    "gains": lambda arm: arm["load"].gains(at_least=0.5),
    "does_not_regress": lambda arm: arm["load"].does_not_regress("median_ttft_ms"),
    "is_near_best": lambda arm: arm["load"].is_near_best(within=0.1),
    "measures": lambda arm: arm["load"].measures("output_throughput", at_least=150),
    "holds_baseline": lambda arm: arm["load"].holds_baseline(),
    "holds_gap": lambda arm: arm["load"].holds_gap(to="control"),
    "logs": lambda arm: arm.logs(r"using (?P<slots>\d+) slots"),
    "never_logs": lambda arm: arm.never_logs("falling back"),
    "resolves": lambda arm: arm.resolves("slots", 4),
    "raises": lambda arm: arm.raises("slots"),
    "match": lambda arm: arm.answers("mmlu").match(margin=0.2),
    "match_baseline": lambda arm: arm.answers("mmlu").match_baseline(margin=0.2),
    "score_about": lambda arm: arm.answers("mmlu").score_about(0.9, within=0.1),
    "agree": lambda arm: arm.answers("mmlu").agree(),
}
every_claim = pytest.mark.parametrize("claim", CLAIMS)


@every_claim
def test_good(measured, claim):
    assert CLAIMS[claim](measured.tuned)


@every_claim
def test_bad(measured, claim):
    assert CLAIMS[claim](measured.slow)


@every_claim
def test_crashing(broken, claim):
    assert CLAIMS[claim](broken.tuned)


def test_too_close(measured):
    assert measured.tuned["load"].gains(at_least=1.0)


def test_published(quoted):
    assert quoted.tuned["load"].holds_baseline()
