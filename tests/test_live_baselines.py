import shutil
from dataclasses import replace

import pytest

from tests.support import fakes
from tests.support.simulation import baseline_of, simulated, speeds
from tunegate import Arm
from tunegate.builds import cache
from tunegate.builds.contents import build_of, scripts_digest
from tunegate.claims.live import is_another
from tunegate.engines import install_of
from tunegate.experiment.live import with_live_twin
from tunegate.model.builds import Build, recipe_in
from tunegate.store.baselines import path_of
from tunegate.store.records import write_record

OLD = Build(source="pypi:vllm==1.0", version="1.0", packages={"torch": "2.9", "vllm": "1.0"})
NEW = Build(source="pypi:vllm==1.1", version="1.1", packages={"torch": "2.10", "vllm": "1.1"})
TWIN = "tuned.baseline"


def case_on(install, args="--tuned", engine="vllm"):
    arms = {"control": Arm(engine, "m", install=install), "tuned": Arm(engine, "m", args, install=install)}
    return fakes.case(arms=arms, live_baseline=True, baseline_tolerance=0.5)


def store(folder, case, build=OLD):
    builds = dict.fromkeys(case.arms, build)
    with simulated(case, speeds(control=100, tuned=200), folder, noise=0.003, builds=builds) as (experiment, _):
        write_record(path_of(folder, "cpu", "fake"), baseline_of(experiment, 4))


def judged(folder, machine, engine, twin_build=OLD, **world):
    store(folder, case_on(OLD.source))
    case, caution = with_live_twin(case_on(NEW.source), folder)
    assert (case.arms[TWIN].install, caution) == ("pypi:vllm==1.0 torch==2.9", "")
    figures = speeds(control=100 * machine * engine, tuned=200 * machine * engine, **{TWIN: 200 * machine})
    builds = {"control": NEW, "tuned": NEW, TWIN: twin_build}
    with simulated(case, figures, folder, baselines=folder, noise=0.003, builds=builds, **world) as (experiment, _):
        return experiment.tuned["load"].holds_baseline(), experiment


def test_a_slower_engine_fails_at_the_sharp_tolerance_and_is_explained(tmp_path):
    claim, _ = judged(tmp_path, machine=1, engine=0.9)
    assert (claim.verdict, claim.ratio) == ("fail", pytest.approx(0.9, abs=0.02))
    assert claim.statement.startswith("is within 5% of its baseline, launched again")
    assert claim.differences[0] == f"From {TWIN} to tuned: Build: 1.0 -> 1.1"


def test_a_slower_machine_passes_and_is_named(tmp_path):
    claim, _ = judged(tmp_path, machine=0.4, engine=1)
    assert claim
    assert "of its stored figure. That part is the machine's" in claim.notes[0]


@pytest.mark.parametrize(
    ("world", "why"),
    [
        ({"twin_build": Build(source=OLD.source, version="1.0", packages=NEW.packages)}, "torch 2.9 -> 2.10"),
        ({"crashes": {(TWIN, 1), (TWIN, 2)}}, "crashed twice"),
    ],
)
def test_a_twin_that_is_not_the_baselines_build_excuses_nothing(tmp_path, world, why):
    claim, _ = judged(tmp_path, machine=0.4, engine=1, **world)
    assert (claim.verdict, why in claim.warning) == ("fail", True)


def test_a_refresh_leaves_the_twin_out(tmp_path):
    _, experiment = judged(tmp_path, machine=1, engine=1)
    baseline = baseline_of(experiment, 2)
    experiment.loop.release()
    assert [list(part) for part in (baseline.launches, baseline.identity.arms)] == [["control", "tuned"]] * 2
    assert baseline.builds["tuned"] == NEW


def test_an_edited_arm_gets_no_twin(tmp_path):
    store(tmp_path, case_on(OLD.source))
    case, caution = with_live_twin(case_on(NEW.source, "--edited"), tmp_path)
    assert (TWIN in case.arms, "has been edited" in caution) == (False, True)
    assert with_live_twin(replace(case_on(NEW.source), live_baseline=False), tmp_path)[1] == ""


def test_a_path_serves_only_while_it_holds_the_old_build_and_is_not_todays(tmp_path):
    old = shutil.copy(fakes.ENGINE, tmp_path / "old")
    then = case_on(str(old), engine="llamacpp")
    store(tmp_path, then, build_of(install_of(then.arms["tuned"])))
    today = case_on(fakes.ENGINE, engine="llamacpp")
    assert with_live_twin(today, tmp_path)[0].arms[TWIN].install == str(old)
    assert "at the same path" in with_live_twin(then, tmp_path)[1]
    old.write_text("another build")
    assert "no longer holds its build" in with_live_twin(today, tmp_path)[1]


@pytest.mark.parametrize("install", ["pypi:six==1.0", "git:/repo@abc1234 make", "docker://image:1"])
@pytest.mark.parametrize(("runs", "file"), [("serve.py", "serve.py"), ("-m app.serve", "app/model.py")])
def test_a_twin_that_would_run_edited_code_is_not_launched(tmp_path, monkeypatch, install, runs, file):
    def case_of(install):
        arm = Arm("custom", "m", command=f"python {runs} --port {{server.port}}", install=install)
        return fakes.case(arms={"control": arm, "tuned": replace(arm, args="--tuned")}, live_baseline=True)

    monkeypatch.chdir(tmp_path)
    (tmp_path / "app").mkdir()
    (tmp_path / file).write_text("step = 10")
    then, today = case_of(install), case_of("pypi:six==2.0")
    store(tmp_path, then, Build(source=install, digest=scripts_digest(install_of(then.arms["tuned"]))))
    assert TWIN in with_live_twin(today, tmp_path)[0].arms
    (tmp_path / file).write_text("step = 50")
    case, caution = with_live_twin(today, tmp_path)
    assert (TWIN in case.arms, "a script that builds or runs it has been edited" in caution) == (False, True)


def test_a_pip_build_records_its_own_packages_and_its_script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TUNEGATE_CACHE", str(tmp_path))
    arm = Arm("custom", "m", command="python serve.py --port {server.port}", install="pypi:only==1.0")
    (tmp_path / "serve.py").touch()
    fakes.venv_with(cache.folder_of(recipe_in(arm.install)), "only", "1.0")
    build = build_of(install_of(arm))
    assert build.packages == {"only": "1.0"}
    assert build.digest == scripts_digest(install_of(arm)) != ""


def test_a_twin_is_not_built_with_an_edited_build_script(tmp_path):
    (script := tmp_path / "build.sh").write_text("cmake -O3")
    then, today = (case_on(f"git:/repo@{commit} {script}") for commit in ("abc1234", "def5678"))
    digest = scripts_digest(install_of(then.arms["tuned"]))
    store(tmp_path, then, Build(source=then.arms["tuned"].install, digest=digest))
    assert TWIN in with_live_twin(today, tmp_path)[0].arms
    script.write_text("cmake -O0")
    case, caution = with_live_twin(today, tmp_path)
    assert (TWIN in case.arms, "has been edited" in caution) == (False, True)


def test_two_venvs_on_one_python_are_two_builds_and_an_upgrade_in_place_shows(tmp_path):
    def case_in(name):
        arm = Arm("custom", "m", command="python -m only --port {server.port}", install=str(tmp_path / name))
        return fakes.case(arms={"control": arm, "tuned": replace(arm, args="--tuned")}, live_baseline=True)

    arm = case_in("old").arms["tuned"]
    fakes.venv_with(tmp_path / "old", "only", "1.0")
    fakes.venv_with(tmp_path / "new", "only", "2.0")
    before = build_of(install_of(arm))
    store(tmp_path, case_in("old"), before)
    assert TWIN in with_live_twin(case_in("new"), tmp_path)[0].arms
    assert "at the same path" in with_live_twin(case_in("old"), tmp_path)[1]
    shutil.rmtree(tmp_path / "old")
    fakes.venv_with(tmp_path / "old", "only", "1.1")
    assert (before.packages, build_of(install_of(arm)).packages) == ({"only": "1.0"}, {"only": "1.1"})
    assert is_another(before, build_of(install_of(arm)))
