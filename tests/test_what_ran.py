"""Resume, rejudge, baselines and history go by what an arm really ran."""

import json
import os
import shutil
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import fakes
from tests.support.simulation import baseline_of, simulated, speeds
from tests.support.stored import run_folder
from tunegate import Arm, Process, TunegateError
from tunegate.builds import cache
from tunegate.claims.repeats import Works
from tunegate.engines.given import record_of
from tunegate.experiment.arms import Experiment
from tunegate.experiment.live import with_live_twin
from tunegate.experiment.loop import Context, Loop
from tunegate.experiment.rigs.stored import StoredRig
from tunegate.model.builds import Build, recipe_in
from tunegate.store.baselines import path_of
from tunegate.store.records import write_record
from tunegate.store.runs import Run
from tunegate.studies.history.sources import readings_of
from tunegate.system import redaction

FIGURES = speeds(control=100, tuned=200)
ALIKE = {"control": {}, "tuned": {}}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def case_of(tuned, **fields):
    return fakes.case(arms={"control": fakes.arm(), "tuned": tuned}, **fields)


def measured(case, run=None, **world):
    with simulated(case, FIGURES, "runs", run=run, noise=0.001, **world) as (experiment, _):
        verdict = experiment.tuned["load"].gains(at_least=0.2).verdict
    return experiment.loop.context.run, verdict


def rejudged(case, run, claim=lambda tuned: tuned["load"].gains(at_least=0.2)):
    context = Context(Run.new(Path("again").absolute()))
    with closing(context.held):
        return claim(Experiment(Loop(case, context, StoredRig(case, run, context.run))).tuned)


def stored_text(run):
    return "".join(path.read_text() for path in run.path.rglob("*.*") if path.is_file())


def assert_noticed(case, run, change):
    claim = rejudged(case, run)
    assert claim.verdict == "inconclusive"
    assert f"tuned ({change})" in claim.notes[0]
    with pytest.raises(TunegateError, match="cannot be resumed") as refusal:
        measured(case, run)
    assert f"tuned ({change})" in str(refusal.value)


def assert_unchanged(case, run):
    assert rejudged(case, run).verdict == "pass"
    assert measured(case, run)[1] == "pass"


@pytest.mark.parametrize(("exported", "verdict"), [("1", "invalid"), ("0", "pass"), (None, "pass")])
@pytest.mark.parametrize("place", ["arm", "process"])
def test_a_variable_that_the_shell_exports_too_is_no_difference(monkeypatch, exported, verdict, place):
    if exported:
        monkeypatch.setenv("FUSED", exported)
    env = {"FUSED": "1"}
    tuned = fakes.arm(env=env) if place == "arm" else fakes.arm(processes=[Process("server", env=env)])
    assert measured(case_of(tuned), settings=ALIKE)[1] == verdict


@pytest.mark.parametrize("tuned", [{"env": {"FUSED": "1", "OTHER": "2"}}, {"prefix": "env OTHER=2 FUSED=1"}])
def test_no_other_difference_hides_a_variable_that_the_shell_exports(monkeypatch, tuned):
    monkeypatch.setenv("FUSED", "1")
    run, verdict = measured(case_of(fakes.arm(**tuned)), settings=ALIKE)
    assert verdict == "invalid"
    assert run.case("fake").launches()[0].variables["FUSED"] == "1"


def test_a_container_does_not_get_the_shells_variable(monkeypatch):
    monkeypatch.setenv("FUSED", "1")
    arms = {"control": {}, "tuned": {"FUSED": "1"}}
    case = fakes.case(arms={name: Arm("vllm", "m", install="docker://image", env=env) for name, env in arms.items()})
    assert measured(case, settings=ALIKE)[1] == "pass"


def test_ab_is_invalid_where_the_shell_exports_the_tuned_variable(cli, monkeypatch):
    monkeypatch.setenv("FUSED", "1")
    monkeypatch.setenv("UNRELATED", "a-canary")
    command = f"{fakes.ROOT}/tests/support/plain_server.py --port {{server.port}}"
    small = ["--output-len=2", "--num-prompts=1", "--rig=turns", "--launches=2", "--json"]
    result = cli("ab", "--command", command, "--tuned-env=FUSED=1", *small).json()
    assert result["verdict"] == "invalid"
    assert "a-canary" not in stored_text(Run(Path(result["run"])))


def test_only_a_variable_that_an_arm_sets_can_end_a_resume(monkeypatch):
    case = case_of(fakes.arm(env={"FUSED": "1"}))
    run, _ = measured(case)
    monkeypatch.setenv("UNRELATED", "1")
    assert_unchanged(case, run)
    monkeypatch.setenv("FUSED", "1")
    assert rejudged(case, run).verdict == "pass"
    with pytest.raises(TunegateError, match=r"control \(the shell's FUSED unset -> 1\)"):
        measured(case, run)


def test_an_edited_argument_is_named():
    run, _ = measured(case_of(fakes.arm("-np 2")))
    assert_noticed(case_of(fakes.arm("-np 3")), run, "args -np 2 -> -np 3")


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"args": "--config a.yaml"}, "a.yaml"),
        ({"args": ["--config=my a.yaml"]}, "my a.yaml"),
        ({"args": ["--draft", '{"template": "a.jinja"}']}, "a.jinja"),
        ({"args": "@a.txt"}, "a.txt"),
        ({"env": {"KERNELS": "a.json"}}, "a.json"),
        ({"prefix": "sh -c 'exec ./pin.sh \"$@\"' sh"}, "./pin.sh"),
        ({"install": "pypi:vllm==1.0 -c pins.txt"}, "pins.txt"),
        ({"install": f"git:/repo@{'a' * 40} cmake -DFLAGS=flags.cmake"}, "flags.cmake"),
    ],
)
def test_an_edit_to_a_named_file_is_noticed(fields, name):
    Path(name).write_text("fast")
    case = case_of(Arm("vllm", "m", **fields))
    run, _ = measured(case)
    os.utime(name, (0, 0))
    assert_unchanged(case, run)
    Path(name).write_text("slow")
    assert_noticed(case, run, f"the content of {name}")


def test_a_file_that_a_builds_words_name_is_part_of_the_build():
    recipe = recipe_in("pypi:vllm==1.0 -r more.txt")
    Path("more.txt").write_text("torch==2.9")
    before = cache.folder_of(recipe)
    Path("more.txt").write_text("torch==2.10")
    assert cache.folder_of(recipe) != before


def test_a_file_may_move_and_a_machine_that_judges_again_may_lack_it(tmp_path):
    def case_with(name):
        return case_of(fakes.arm(f"--api-key hunter2 --config {tmp_path / name}"))

    Path("a.yaml").write_text("fast")
    run, _ = measured(case_with("a.yaml"))
    Path("a.yaml").rename("b.yaml")
    assert_unchanged(case_with("b.yaml"), run)
    assert rejudged(case_with("a.yaml"), run).verdict == "pass"
    Path("b.yaml").write_text("slow")
    assert rejudged(case_with("b.yaml"), run).verdict == "inconclusive"


def test_large_weights_are_told_by_their_size_and_samples():
    def record_with(size, last):
        with Path("w.gguf").open("wb") as file:
            file.seek(size)
            file.write(last)
        return record_of(fakes.arm("--draft w.gguf"))

    first = record_with(2**34, b"a")
    assert first.edits_to(record_with(2**34, b"a")) == []
    assert first.edits_to(record_with(2**34, b"b")) == ["the content of w.gguf"]
    assert first.edits_to(record_with(2**34 + 1, b"a")) == ["the content of w.gguf"]


def test_a_file_that_the_engine_writes_is_no_part_of_the_arm(real_loop):
    trace = Path(os.environ["FAKE_TRACES"], "starts")
    trace.touch()
    Path("a.yaml").write_text("fast")
    loop = real_loop(fakes.case(arms={"tuned": fakes.arm(f"--say {trace},a.yaml")}))
    loop.settle([Works(arm="tuned")])
    loop.release()
    real_loop(loop.case).require_resumable()
    Path("a.yaml").write_text("slow")
    with pytest.raises(TunegateError, match=r"the content of a\.yaml"):
        real_loop(loop.case).require_resumable()


@pytest.mark.parametrize("prefix", ["", "nice"])
def test_a_program_that_is_built_again_ends_a_resume_only_if_it_changed(real_loop, prefix):
    program = Path(shutil.copy(fakes.ENGINE, "engine"))
    case = fakes.case(arms={"tuned": Arm("llamacpp", fakes.ENGINE, install="./engine", prefix=prefix)})
    loop = real_loop(case)
    loop.settle([Works(arm="tuned")])
    loop.release()
    os.utime(program, (0, 0))
    real_loop(case).require_resumable()
    program.write_text(program.read_text() + "# slower")
    with pytest.raises(TunegateError, match="cannot be resumed"):
        real_loop(case).require_resumable()


def test_an_edit_in_mid_run_makes_the_arm_invalid():
    def log(index):
        Path("a.yaml").write_text(f"version {index}")
        return ""

    assert measured(case_of(fakes.arm("--config a.yaml")), logs={"tuned": log})[1] == "invalid"


@pytest.mark.parametrize(("args", "pins"), [("--config a.txt", ""), ("", "-c a.txt")])
def test_a_twin_that_would_share_an_edited_file_is_not_launched(tmp_path, args, pins):
    def on(version):
        return case_of(Arm("vllm", "m", args, install=f"pypi:vllm=={version} {pins}"), live_baseline=True)

    Path("a.txt").write_text("fast")
    builds = dict.fromkeys(ALIKE, Build(source=on("1.0").arms["tuned"].install))
    with simulated(on("1.0"), FIGURES, tmp_path, builds=builds) as (experiment, _):
        write_record(path_of(tmp_path, "cpu", "fake"), baseline_of(experiment, 2))
    assert "tuned.baseline" in with_live_twin(on("1.1"), tmp_path)[0].arms
    Path("a.txt").write_text("slow")
    case, caution = with_live_twin(on("1.1"), tmp_path)
    assert "tuned.baseline" not in case.arms
    assert "the content of a.txt" in caution


def test_a_shared_file_that_slows_both_arms_is_not_put_down_to_the_machine(tmp_path):
    case = fakes.case("--config a.txt -np 1", "--config a.txt", baseline_tolerance=0.5)
    world = {"builds": dict.fromkeys(ALIKE, Build(source="/engine")), "noise": 0.003}

    def held():
        with simulated(case, speeds(control=67, tuned=133), tmp_path, baselines=tmp_path, **world) as (experiment, _):
            return experiment.tuned["load"].holds_baseline().verdict

    Path("a.txt").write_text("fast")
    with simulated(case, FIGURES, tmp_path, **world) as (experiment, _):
        write_record(path_of(tmp_path, "cpu", "fake"), baseline_of(experiment, 8))
    assert held() == "pass"
    Path("a.txt").write_text("slow")
    assert held() == "inconclusive"


@pytest.mark.parametrize(
    "given_as", [lambda key: {"env": {"CACHE_SECRET": key}}, lambda key: {"args": f"--api-key {key}"}]
)
def test_a_changed_secret_is_noticed_and_not_stored(monkeypatch, given_as):
    run, _ = measured(case_of(fakes.arm(**given_as("hunter2"))))
    assert "hunter2" not in stored_text(run)
    redaction.forget()
    assert_unchanged(case_of(fakes.arm(**given_as("hunter2"))), run)
    assert_noticed(case_of(fakes.arm(**given_as("hunter3"))), run, "the value of a secret or a variable")


def test_a_word_that_only_one_shell_hides_is_no_edit(monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "kernel")
    run, _ = measured(case_of(fakes.arm("--say kernel")))
    monkeypatch.delenv("DB_PASSWORD")
    redaction.forget()
    assert_unchanged(case_of(fakes.arm("--say kernel")), run)
    assert rejudged(case_of(fakes.arm("--say graphs")), run).verdict == "inconclusive"


WORDS = st.lists(st.text("ab-= '\"/.{}", max_size=5), max_size=3)


@settings(max_examples=60)
@given(WORDS, WORDS)
def test_arms_differ_exactly_when_their_words_do(old, new):
    assert bool(record_of(fakes.arm(old)).edits_to(record_of(fakes.arm(new)))) == (old != new)


def test_a_hidden_word_keeps_a_claim_invalid_in_a_clean_shell(real_loop, tmp_path, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "kernel")
    case = fakes.case(tuned="--fault warns --api-key hunter2-Zq81x")
    loop = real_loop(case)
    assert Experiment(loop).tuned.never_logs("slow kernel").verdict == "invalid"
    loop.release()
    monkeypatch.delenv("DB_PASSWORD")
    redaction.forget()
    for pattern in ("slow kernel", "kernel", r"(?i)SLOW\s+kern(el|al)$", "back.*kernel"):
        assert rejudged(case, Run(tmp_path), lambda tuned, p=pattern: tuned.never_logs(p)).verdict == "invalid"
    assert rejudged(case, Run(tmp_path), lambda tuned: tuned.never_logs("fast kernel")).verdict == "pass"


def test_a_key_in_its_named_place_hides_no_word(real_loop):
    tuned = Experiment(real_loop(fakes.case(tuned="--api-key letmein"))).tuned
    assert tuned.never_logs("Traceback").verdict == "pass"


def setups_of(name, args, **fields):
    arms = {"control": Arm("vllm", "m", args, **fields), "tuned": Arm("vllm", "m", f"{args} --tuned", **fields)}
    return {reading.setup for reading in readings_of(run_folder("runs", case=fakes.case(name=name, arms=arms)))}


def test_ab_runs_with_other_arguments_are_other_series():
    first = setups_of("ab", "--batch 8")
    assert len(first) == 1  # or the tuned arm's series would not find its control
    assert setups_of("ab", "--batch 8") == first
    assert setups_of("ab", "--batch 32") != first
    assert setups_of("ab", "--batch 8", env={"FUSED": "1"}) != first


def test_builds_temporary_paths_and_secrets_split_no_series():
    def night(number):
        Path(f"{number}.yaml").write_text("fast")
        args = f"--config {number}.yaml --logs /tmp/job{number}/logs --api-key hunter{number}"
        return setups_of("ab", args, install=f"pypi:vllm==1.{number}")

    assert night(1) == night(2)


def test_an_edit_to_a_suites_arm_stays_in_its_series():
    assert setups_of("nightly", "--batch 8") == setups_of("nightly", "--batch 32")


@pytest.mark.parametrize(("args", "is_judged"), [("-np 1", True), ("-np 2", False)])
def test_a_run_under_slurm_that_has_only_its_commands_is_judged_again(args, is_judged):
    run = Run(Path(shutil.copytree(fakes.ROOT / "tests/format1/run", "run")))
    for path in run.path.glob("llamacpp_slots/*.launch.json"):
        launch = json.loads(path.read_text())
        step = ["env", "-u", "SLURM_GPUS", "srun", "--overlap", "--nodes=1", "env", "CUDA_VISIBLE_DEVICES=GPU-0"]
        launch["commands"][0]["argv"][:0] = step
        path.write_text(json.dumps(launch))
    control = Arm("llamacpp", "HuggingFaceTB/SmolLM2-135M-Instruct", f"--threads 1 --ctx-size 2048 {args}")
    case = fakes.case(name="llamacpp_slots", arms={"tuned": control, "control": control})
    context = Context(Run(Path("again").absolute()))
    with closing(context.held):
        evidence = Loop(case, context, StoredRig(case, run, context.run)).evidence()
    assert bool(evidence.made("control")) == is_judged
    assert not evidence.made("tuned")


def test_a_baseline_holds_no_value_of_a_variable_and_still_tells_a_change():
    def record(hook):
        return record_of(fakes.arm(env={"HOOK": f"https://hooks.example/{hook}"}))

    kept = record("one").for_baseline()
    assert "hooks.example" not in str(kept)
    assert kept.edits_to(record("one")) == []
    assert kept.edits_to(record("two")) == ["the value of a secret or a variable"]


def test_a_fall_below_the_baseline_names_a_file_that_was_edited():
    Path("settings.yaml").write_text("fast")
    case = case_of(fakes.arm("--config settings.yaml"))
    with simulated(case, FIGURES, "runs", noise=0.001) as (experiment, _):
        write_record(path_of(Path("baselines"), "cpu", case.name), baseline_of(experiment, 4))
    Path("settings.yaml").write_text("slow")
    slower = speeds(control=100, tuned=50)
    with simulated(case, slower, "runs", baselines=Path("baselines"), noise=0.001) as (experiment, _):
        result = experiment.tuned["load"].holds_baseline()
    assert result.verdict == "fail"
    assert "Since the baseline: the content of settings.yaml has changed" in result.differences


def test_a_launch_that_fails_stays_in_the_series_of_its_arm(real_loop):
    Path("settings.yaml").write_text("fast")
    arm = fakes.arm("--say settings.yaml --fault dies")
    loop = real_loop(case_of(arm))
    assert not loop.settle([Works(arm="tuned")])[0]
    assert loop.folder.launches()[0].over_time() == record_of(arm).over_time()
