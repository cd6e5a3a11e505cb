"""What `ab`, `sweep` and `bisect` share with pytest: slots, a plan, a smoke run and a resume."""

from pathlib import Path

import pytest

from tests.support import fakes
from tests.support.simulation import SimulatedRig
from tunegate.store.runs import Run

COMMANDS = {
    "ab": ["ab", "--tuned", "-np 2", "--env", "A=1", "--env", "B=2", "--tolerance", "3%", "--input-len=8"],
    "sweep": ["sweep", "--vary=-np=1,2", "--vary=-ub=8,16", "--duration=1m", "--max-concurrency=2"],
    "bisect": ["bisect", "--builds=builds.txt", "--input-len=8"],
}
every_command = pytest.mark.parametrize("name", COMMANDS)


@pytest.fixture
def command(cli, monkeypatch):
    """The later half of the arms is a fifth slower, and the first is the fastest."""

    def rig(case, context, choice, slots, *_, **__):
        figures = {}
        arms = [f"build{number}" for number in range(1, 17)] if case.name == "bisect" else case.arms
        for place, arm in enumerate(arms):
            speed = 100 if place < len(arms) / 2 else 80
            speed *= 1.1 if case.knob and not place else 1
            figures[arm] = {"load": {"output_throughput": speed, "median_ttft_ms": 100, "median_tpot_ms": 10}}
        return SimulatedRig(case, context.run.case(case.name).path, figures, slots=slots)

    monkeypatch.setattr("tunegate.experiment.session.EngineRig", rig)
    Path("builds.txt").write_text("".join(f"b{number}\n" for number in range(1, 17)))
    return lambda name, *more: cli(*COMMANDS[name], f"--model={fakes.ENGINE}", "--hardware=h100", "--json", *more)


def launches_in(printed):
    (folder,) = Run(Path(printed["run"])).cases()
    return folder.launches()


@every_command
def test_slots_run_blocks_side_by_side_and_give_the_same_answer(command, name):
    alone, together = command(name).json(), command(name, "--slots=3").json()
    assert {launch.slot for launch in launches_in(together)} == {0, 1, 2}
    for key in ("verdict", "winner", "first_bad"):
        assert together.get(key) == alone.get(key)


@every_command
def test_the_plan_starts_nothing_and_holds_the_run_that_follows(command, name):
    plan = command(name, "--plan", "--gpus=2").json()
    assert not Path("runs").exists()
    assert plan["gpu_hours"]["most"] == pytest.approx(plan["launches"]["most"] * 5 / 60 * 2)
    assert plan["launches"]["least"] <= len(launches_in(command(name).json())) <= plan["launches"]["most"]


@pytest.mark.parametrize(("name", "arms"), [("ab", 2), ("sweep", 4), ("bisect", 2)])
def test_a_smoke_run_starts_each_arm_once_and_is_no_pass(command, name, arms):
    result = command(name, "--smoke")
    assert result.status == 0
    assert result.json()["verdict"] == "inconclusive"
    assert len(launches_in(result.json())) == arms
    assert "is a smoke run" in command(name, "--resume", result.json()["run"]).err


def test_a_smoke_run_fails_on_an_arm_that_dies(cli, monkeypatch):
    monkeypatch.setenv("TUNEGATE_INSTALL_LLAMACPP", fakes.ENGINE)
    result = cli("ab", "--model", fakes.ENGINE, "--tuned", "--fault dies", "--smoke")
    assert result.status == 3
    assert "the weights are damaged" in result.out


@every_command
def test_a_resume_needs_no_other_option(command, cli, name):
    stopped = command(name, "--budget=1s", "--slots=2").json()
    assert stopped["verdict"] == "inconclusive"
    resumed, whole = cli(name, "--resume", stopped["run"], "--json").json(), command(name, "--slots=2").json()
    assert resumed["verdict"] == whole["verdict"] != "inconclusive"
    assert len(launches_in(resumed)) == len(launches_in(whole))
    assert Run(Path(resumed["run"])).record().spec == Run(Path(whole["run"])).record().spec


def test_an_option_beside_resume_replaces_the_stored_one(command, cli):
    failed = command("ab").json()
    assert failed["verdict"] == "fail"
    assert cli("ab", "--resume", failed["run"], "--tolerance=50%", "--json").json()["verdict"] == "pass"


def test_a_resume_asks_for_a_secret_again(command, cli):
    secret = "--tuned-env=HF_TOKEN=a-long-secret-value"
    run = command("ab", secret, "--budget=1s").json()["run"]
    assert "a-long-secret-value" not in Path(run, "run.json").read_text()
    assert "Give --tuned-env again" in cli("ab", "--resume", run).err
    assert cli("ab", "--resume", run, secret, "--json").json()["verdict"] == "fail"
