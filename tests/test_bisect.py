import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import finding, machines
from tests.support import fakes
from tests.support.simulation import SimulatedRig, speeds
from tunegate.model.records import Answer, Evaluation
from tunegate.stats.bisection import Probe, first_bad_probabilities
from tunegate.studies.bisect.accuracy import BisectsAnswers

BUILDS = 16


def tries(build):
    return [build + suffix for suffix in BisectsAnswers.suffixes]


@pytest.fixture
def bisect(cli, tmp_path, monkeypatch):
    """Runs the command on a simulated rig. Line N of the file is the build bN, and the arm buildN."""

    def run(speed=lambda number: 100 if number < 11 else 93, *options, broken=(), **world):
        (tmp_path / "builds.txt").write_text("".join(f"b{number}\n" for number in range(1, BUILDS + 1)))
        figures = speeds(**{f"build{number}": speed(number) for number in range(1, BUILDS + 1)})
        world = {"noise": 0.01, "crashes": {(f"build{n}", index) for n in broken for index in range(9)}, **world}
        monkeypatch.setattr(
            "tunegate.experiment.session.EngineRig",
            lambda case, context, *_, **__: SimulatedRig(case, context.run.case(case.name).path, figures, **world),
        )
        result = cli("bisect", "--builds=builds.txt", f"--model={fakes.ENGINE}", "--output-len=16", *options, "--json")
        return result.json() | {"status": result.status}

    return run


def test_it_names_the_first_bad_build_and_measures_the_step_on_fresh_blocks(bisect):
    answer = bisect()
    assert (answer["status"], answer["first_bad"], answer["first_bad_line"], answer["last_good"]) == (
        1,
        "b11",
        11,
        "b10",
    )
    assert answer["probability"] >= 0.98
    assert answer["change"]["low"] < answer["change"]["ratio"] == pytest.approx(0.93, abs=0.03)
    assert answer["change"]["blocks"] >= 2


def test_ends_that_are_alike_end_it(bisect):
    answer = bisect(lambda number: 100, noise=0.003)
    assert (answer["status"], answer["first_bad"], answer["probability"]) == (0, None, None)
    assert answer["launches"] == 2 * answer["ends"]["blocks"]


def test_an_improvement_is_found_only_when_asked_for(bisect):
    def speed(number):
        return 100 if number < 4 else 120

    assert "add --improvement" in bisect(speed)["notes"][0]
    assert bisect(speed, "--improvement")["first_bad"] == "b4"


@pytest.mark.parametrize("wild", range(0, 24, 3))
def test_one_wild_launch_does_not_mislead_it(bisect, wild):
    assert bisect(machine=lambda slot, nth: 0.93 if nth == wild else 1, noise=0.003)["first_bad"] == "b11"


def test_builds_that_do_not_start_are_skipped_and_leave_a_range(bisect):
    answer = bisect(broken=[1, 10, 11, 16])
    assert (answer["first_bad"], answer["suspects"], answer["confirmed"]) == (None, ["b10", "b11", "b12"], True)
    assert sorted(answer["skipped"]) == ["b1", "b10", "b11", "b16"]


def test_it_does_not_pass_for_an_end_that_it_never_measured(bisect):
    assert bisect(lambda number: 100, broken=[16], noise=0.003)["verdict"] == "inconclusive"


def test_it_gives_up_when_no_build_works(bisect):
    answer = bisect(broken=range(1, BUILDS + 1))
    assert (answer["status"], answer["verdict"], len(answer["skipped"])) == (3, "invalid", 6)


def test_it_stops_at_its_limit_or_budget_and_resumes(bisect):
    def speed(number):
        return 100 if number < 11 else 93

    stopped = bisect(speed, "--launches=7")
    assert (stopped["status"], stopped["first_bad"], stopped["launches"]) == (3, None, 14)
    assert (stopped["confirmed"], 0 < stopped["probability"] < 1) == (False, True)
    spent = bisect(speed, "--resume", stopped["run"], "--launches=120", "--budget=1")
    assert (spent["launches"], "budget" in spent["notes"][0]) == (14, True)
    resumed, whole = bisect(speed, "--resume", stopped["run"]), bisect(speed)
    assert (resumed["first_bad"], resumed["launches"]) == ("b11", whole["launches"])


def test_of_two_steps_it_names_one_and_says_that_there_is_more(bisect):
    answer = bisect(lambda number: 100 - 20 * (number >= 5) - 10 * (number >= 12), noise=0.003)
    assert (answer["first_bad"], "not all that differs" in answer["notes"][0]) == ("b5", True)


@pytest.mark.parametrize("wild", ["", "build8", "build10", "build11", "build12"])
def test_it_bisects_accuracy_past_one_wild_launch(bisect, wild):
    def answers(is_bad):
        marks = [Answer(id=str(n), correct=n % 10 < (6 if is_bad else 8), choice="A", expected="A") for n in range(200)]
        return Evaluation(protocol="p", chance=0.25, answers=marks)

    arms = {arm: number >= 11 for number in range(1, BUILDS + 1) for arm in tries(f"build{number}")}
    answer = bisect(
        lambda _: 1, "--task=mmlu", answers={arm: answers(bad != (arm == wild)) for arm, bad in arms.items()}
    )
    assert (answer["status"], answer["first_bad"], answer["metric"]) == (1, "b11", "accuracy")


def test_builds_that_cannot_answer_are_named(bisect):
    marks = [Answer(id=str(n), correct=n % 10 < 8, choice="A", expected="A") for n in range(200)]
    good, failed = Evaluation(protocol="p", chance=0.25, answers=marks), Evaluation(protocol="", problems=["timed out"])
    answers = {arm: failed if n >= 14 else good for n in range(1, BUILDS + 1) for arm in tries(f"build{n}")}
    answer = bisect(lambda _: 1, "--task=mmlu", answers=answers)
    assert answer["verdict"] == "fail"
    assert answer["first_bad"] == "b14"


@pytest.mark.parametrize(
    ("lines", "cause"), [("one\n\n# a remark\n", "from 2 to"), ("a\npypi:vllm\n", "line 2: The build pypi:vllm must")]
)
def test_a_bad_list_names_its_fault(cli, tmp_path, lines, cause):
    (tmp_path / "builds.txt").write_text(lines)
    assert cause in cli("bisect", "--builds=builds.txt").err


@given(st.lists(st.tuples(st.integers(0, 8), st.integers(1, 8), st.floats(-60, 60)), max_size=12), st.randoms())
def test_the_probabilities_sum_to_one_in_any_order_of_the_probes(drawn, draw):
    probes = [Probe(start, min(9, start + length), worse) for start, length, worse in drawn]
    probabilities = first_bad_probabilities(probes, [1] * 9)
    assert probabilities.sum() == pytest.approx(1)
    assert first_bad_probabilities(draw.sample(probes, len(probes)), [1] * 9) == pytest.approx(probabilities, abs=1e-9)


def test_error_rates_on_nightly_noise(data):
    rates = finding.bisect_rates(machines.nightly(data / "outside/nightly/atom_nightly_perf.csv"), 40)
    assert rates["right"] >= 0.85
    assert max(rates["wrong"], rates["no drop: named"]) <= 0.025
