"""The standard workloads and `--task`, in `ab`, `sweep` and `bisect`, on simulated launches."""

import random
from pathlib import Path

import pytest

from tests.support import fakes, h100
from tests.support.scripted import load
from tests.support.simulation import SimulatedRig
from tunegate.model.records import Measurement

REFUSED = Measurement(metrics={"completed": 0}, problems=["a warm-up request failed: HTTP 400: no chat template"])


@pytest.fixture
def command(cli, monkeypatch):
    """`speed` takes an arm and a workload. None is a refusal."""

    def run(speed, *args, **world):
        def measure(rig, arm, index, slot):
            speeds = {name: speed(arm, name) for name in rig.case.workloads}
            noise = random.Random(f"{arm} {index}").uniform(0.998, 1.002)
            return {name: Measurement(metrics=load(x * noise)) if x else REFUSED for name, x in speeds.items()}

        monkeypatch.setattr(SimulatedRig, "measure", measure)
        monkeypatch.setattr(
            "tunegate.experiment.session.EngineRig",
            lambda case, context, *_, **__: SimulatedRig(case, context.run.case(case.name).path, {}, **world),
        )
        return cli(*args, f"--model={fakes.ENGINE}", "--json").json()

    return run


@pytest.mark.parametrize("arms", ["--tuned=-np 2", "--same"])
def test_a_load_that_the_control_cannot_serve_is_left_out_and_named(command, arms):
    found = command(lambda arm, name: None if name == "chat" else 100, "ab", arms)
    assert found["verdict"] == "pass"
    assert "ab: Not checked: the load chat, which control cannot serve." in found["scope"]


def test_a_load_that_only_the_tuned_arm_cannot_serve_is_no_pass(command):
    found = command(lambda *asked: None if asked == ("tuned", "long") else 100, "ab", "--tuned=-np 2")
    assert found["verdict"] == "invalid"


@pytest.mark.parametrize(
    ("speeds", "verdict"), [({"long": 150}, "pass"), ({}, "fail"), ({"long": 150, "chat": 80}, "fail")]
)
def test_a_gain_must_show_on_one_load_and_cost_the_others_nothing(command, speeds, verdict):
    def speed(arm, name):
        return speeds.get(name, 100) if arm == "tuned" else 100

    assert command(speed, "ab", "--tuned=-np 2", "--gains=0.3")["verdict"] == verdict


def test_bisect_finds_a_loss_on_any_standard_load(command):
    Path("builds.txt").write_text("".join(f"b{number}\n" for number in range(1, 9)))

    def speed(arm, name):
        if name == "chat":
            return None
        return 70 if name == "sampled" and int(arm.removeprefix("build")) >= 6 else 100

    found = command(speed, "bisect", "--builds=builds.txt")
    assert found["first_bad"] == "b6"
    assert found["workload"] == "sampled"


def answers(**accuracies):
    return {arm: h100.answers(random.Random(0), 0, accuracy) for arm, accuracy in accuracies.items()}


@pytest.mark.parametrize(("accuracy", "verdict"), [(0.8, "pass"), (0.6, "fail")])
def test_ab_compares_the_answers_to_a_task(command, accuracy, verdict):
    given = answers(control=0.8, tuned=accuracy)
    assert command(lambda *_: 100, "ab", "--tuned=-np 2", "--task=mmlu", answers=given)["verdict"] == verdict


def test_a_sweep_leaves_out_a_value_that_answers_worse_than_the_default(command):
    given = answers(control=0.8, v1_1=0.6, v2_2=0.8, v3_3=0.8)
    speeds = {"v1_1": 200, "v2_2": 150}
    found = command(lambda arm, _: speeds.get(arm, 100), "sweep", "--vary=-np=1,2,3", "--task=mmlu", answers=given)
    assert found["winner"] == "2"
    assert "1 is out. It answers mmlu worse than control." in found["notes"]
    assert [claim["verdict"] for claim in found["claims"]] == ["pass"]
