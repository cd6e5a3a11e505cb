"""A planner may propose an arm that its case does not list."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from tests.support import fakes
from tests.support.scripted import load
from tests.support.simulation import SimulatedRig, simulated, speeds
from tunegate.claims.repeats import Works
from tunegate.errors import InputError
from tunegate.experiment.planner import Planner
from tunegate.model.cases import Knob
from tunegate.store.runs import Run


def step(number):
    return load(100.5 if number < 11 else 80.5)


def folder_of(answer):
    return Run(Path(answer["run"])).case("bisect")


def test_a_bisection_records_only_the_builds_that_it_tried(bisected):
    answer = bisected(step, "--json", builds=2048).json()
    tried = {launch.arm for launch in folder_of(answer).launches()}
    assert answer["first_bad"] == "b11"
    assert list(folder_of(answer).record().identity.arms) == sorted(tried, key=lambda arm: int(arm[5:]))


@pytest.mark.parametrize("form", ["json", "markdown", "html", "junit"])
def test_a_run_with_proposed_arms_has_a_report(bisected, cli, form):
    report = cli("report", bisected(step, "--json").json()["run"], "--format", form)
    assert report.status == 1
    assert "build11" in report.out


def test_a_resume_refuses_another_build_in_the_place_of_a_proposed_one(bisected, scripted):
    run = bisected(step, "--json").json()["run"]
    Path("builds.txt").write_text(Path("builds.txt").read_text().replace("b11\n", "other\n"))
    result = scripted(lambda arm, index: load(), "bisect", "--resume", run)
    assert result.status == 2
    assert "Changed: build11" in result.err


@pytest.mark.parametrize("builds", [11, 15, 17])
def test_a_resume_refuses_a_list_of_another_length(bisected, builds):
    run = bisected(step, "--json").json()["run"]
    result = bisected(step, "--resume", run, builds=builds)
    assert result.status == 2
    assert "cannot be resumed" in result.err


def test_a_stored_bisection_that_lists_every_build_goes_on(cli, monkeypatch):
    stored = fakes.ROOT / "tests/format1/b4b9b38"
    shutil.copytree(stored / "runs/bisect-open", "run")
    shutil.copy(stored / "suite/builds.txt", ".")
    figures = speeds(build1=120, build2=60, build3=60)
    monkeypatch.setattr(
        "tunegate.experiment.session.EngineRig", lambda case, *_: SimulatedRig(case, Path("run/bisect"), figures)
    )
    assert cli("bisect", "--resume=run", "--launches=120", "--json").json()["first_bad"] == "docker://engine:2"
    assert cli("report", "run").status == 1


def test_an_end_that_does_not_install_is_tried_once_and_skipped(cli):
    for name in ("b1", "b2"):
        shutil.copy(fakes.ENGINE, name)
    Path("builds.txt").write_text("./absent\n./b1\n./b2\n")
    options = [f"--model={fakes.ENGINE}", "--num-prompts=1", "--output-len=2", "--launches=2", "--rig=turns"]
    answer = cli("bisect", "--builds=builds.txt", *options, "--json").json()
    assert list(answer["skipped"]) == ["./absent"]
    assert sorted(launch.arm for launch in folder_of(answer).launches()) == ["build1", "build2", "build3"]


class Search(Planner):
    """Tries a value of the knob that the case does not have."""

    def next(self, open_claims, evidence, room):
        return [["control", "v8"]]

    def propose(self, case, arms):
        if "v8" not in arms:
            return case
        knob = replace(case.knob, values={**case.knob.values, "v8": "8"})
        return replace(case, arms={**case.arms, "v8": replace(case.arms["control"], args="-np 8")}, knob=knob)


def test_a_proposed_value_joins_the_knob_and_only_its_planner_resumes_it(tmp_path):
    case, run = fakes.case(knob=Knob("-np", {"control": "1"}, "load")), Run(tmp_path)
    for _ in range(2):
        with simulated(case, speeds(control=1, v8=2), tmp_path, planner=Search(), run=run) as (experiment, _):
            assert all(experiment.loop.ask([Works(arm="v8")]))
            assert experiment.loop.evidence().case.knob.values == {"control": "1", "v8": "8"}
        assert run.case("fake").record().knob.values == {"control": "1", "v8": "8"}
        assert len(run.case("fake").launches()) == 2
    with simulated(case, {}, tmp_path, run=run) as (experiment, _), pytest.raises(InputError, match="the arm v8"):
        experiment.loop.hold()
