"""A claim on a baseline passes only at the tolerance that it was given."""

from dataclasses import replace

import msgspec
import pytest

from tests.support import fakes
from tests.support.simulation import baseline_of, launches_of, simulated, speeds
from tunegate import Arm
from tunegate.builds import cache
from tunegate.experiment.live import with_live_twin
from tunegate.model.baselines import Revision
from tunegate.model.builds import Build, recipe_in
from tunegate.store.baselines import path_of
from tunegate.store.records import write_record

# As in the suite that `init` writes for a CPU.
CASE = fakes.case(baseline_tolerance=0.5)
OLD = Build(source="/engine/serve", version="1.0", digest="aaaa", packages={"torch": "2.9"}, code="cccc")
UPGRADES = {
    "version": msgspec.structs.replace(OLD, version="1.1"),
    "program": msgspec.structs.replace(OLD, digest="bbbb"),
    "package": msgspec.structs.replace(OLD, packages={"torch": "2.10"}),
    "files": msgspec.structs.replace(OLD, code="dddd"),
}
QUOTED = {"history": [Revision(date="2026", kind="quoted")], "blocks": {}, "arms": {}}


def both(build):
    return {"control": build, "tuned": build}


def store(folder, case=CASE, *, figures=None, noise=0.005, build=OLD, rig="slices", **changes):
    world = {"noise": noise, "seed": "stored", "builds": both(build), "rig": rig}
    with simulated(case, figures or speeds(control=100, tuned=200), folder, **world) as (experiment, _):
        baseline = baseline_of(experiment, 8)
    write_record(path_of(folder, "cpu", "fake"), msgspec.structs.replace(baseline, **changes))


def held(folder, control, tuned, case=CASE, claim=lambda arm: arm.holds_baseline(ratio_tolerance=0.2), **world):
    world = {"noise": 0.005, "builds": both(OLD), "rig": "slices", "baselines": folder, **world}
    with simulated(case, speeds(control=control, tuned=tuned), folder, **world) as (experiment, _):
        return claim(experiment.tuned["load"])


@pytest.mark.parametrize(
    ("stored", "rig"),
    [({}, "turns"), ({"rig": "turns"}, "slices"), ({"format": 1, "rig": "turns", "blocks": {}}, "turns")],
)
@pytest.mark.parametrize(
    "claim", [lambda arm: arm.holds_baseline(ratio_tolerance=0.2), lambda arm: arm.holds_gap(to="control")]
)
def test_a_third_lost_fails_whatever_the_rigs_were(tmp_path, stored, rig, claim):
    store(tmp_path, **stored)
    assert held(tmp_path, 100, 133, claim=claim, rig=rig).verdict == "fail"
    assert held(tmp_path, 100, 200, claim=claim, rig=rig).verdict == "pass"


@pytest.mark.parametrize("rig", ["turns", "slices"])
def test_a_quiet_baseline_lends_no_sharpness_to_a_noisy_run(tmp_path, rig):
    store(tmp_path, noise=0.001)
    world = {"rig": rig, "noise": 0.15, "claim": lambda arm: arm.holds_gap(to="control")}
    verdicts = [held(tmp_path, 100, 170, seed=seed, **world).verdict for seed in range(20)]
    assert verdicts.count("pass") <= 1


@pytest.mark.parametrize(("speed", "verdict"), [(1, "pass"), (0.9, "inconclusive"), (0.8, "fail")])
def test_a_quoted_baseline_is_held_to_the_cases_own_tolerance(tmp_path, speed, verdict):
    store(tmp_path, launches={"tuned": {"load": {"output_throughput": [200]}}}, **QUOTED)
    claim = held(tmp_path, 100, 200 * speed, fakes.case(), lambda arm: arm.holds_baseline())
    assert claim.statement == "is within 5% of its baseline"
    assert claim.verdict == verdict


def test_a_case_may_give_quoted_figures_a_tolerance_of_their_own(tmp_path):
    case = fakes.case(quoted_tolerance=0.15)
    store(tmp_path, launches={"tuned": {"load": {"output_throughput": [200]}}}, **QUOTED)
    assert held(tmp_path, 90, 180, case, lambda arm: arm.holds_baseline()).verdict == "pass"
    store(tmp_path)
    assert held(tmp_path, 90, 180, case, lambda arm: arm.holds_baseline()).verdict == "fail"


def test_a_slower_machine_passes_with_the_same_build(tmp_path):
    store(tmp_path)
    assert held(tmp_path, 67, 133).verdict == "pass"
    assert held(tmp_path, 67, 133, builds=both(msgspec.structs.replace(OLD, source="/moved/serve"))).verdict == "pass"


@pytest.mark.parametrize("upgrade", UPGRADES)
def test_a_fall_of_both_arms_after_an_upgrade_in_place_is_inconclusive(tmp_path, upgrade):
    store(tmp_path)
    fallen = held(tmp_path, 67, 133, builds=both(UPGRADES[upgrade]))
    assert fallen.verdict == "inconclusive"
    assert fallen.ratio == pytest.approx(0.665, abs=0.02)
    assert fallen.notes[0].startswith("The build of tuned has changed since the baseline")
    assert held(tmp_path, 100, 200, builds=both(UPGRADES[upgrade])).verdict == "pass"


def test_noise_does_not_hide_a_fall_after_an_upgrade(tmp_path):
    store(tmp_path, noise=0.05)
    world = {"builds": both(UPGRADES["version"]), "noise": 0.1}
    assert "pass" not in [held(tmp_path, 67, 133, seed=seed, **world).verdict for seed in range(10)]


@pytest.mark.parametrize("lacking", [{"arms": {}}, {"build": msgspec.structs.replace(OLD, code="")}])
def test_a_baseline_that_lacks_a_part_of_the_build_puts_no_fall_down_to_the_machine(tmp_path, lacking):
    store(tmp_path, **lacking)
    assert held(tmp_path, 67, 133).verdict == "inconclusive"
    assert held(tmp_path, 100, 200).verdict == "pass"


@pytest.mark.parametrize(
    ("source", "verdict"),
    [("", "inconclusive"), ("docker://x:latest", "inconclusive"), ("docker://x@sha256:0", "pass")],
)
def test_a_prefix_or_a_tag_may_lead_to_another_build(tmp_path, source, verdict):
    store(tmp_path, build=Build(source=source))
    assert held(tmp_path, 67, 133, builds=both(Build(source=source))).verdict == verdict


def test_an_edit_that_both_arms_share_is_not_put_down_to_the_machine(tmp_path):
    store(tmp_path)
    shared, own = (fakes.case(control, "--slow", baseline_tolerance=0.5) for control in ("-np 1 --slow", "-np 1"))
    assert held(tmp_path, 67, 133, shared).verdict == "inconclusive"
    assert held(tmp_path, 67, 133, own).verdict == "pass"


def test_a_baseline_without_the_ratio_does_not_leave_only_the_wide_tolerance(tmp_path):
    store(tmp_path, blocks={"control": {"load": list(range(11, 19))}, "tuned": {"load": list(range(1, 9))}})
    assert held(tmp_path, 100, 133).verdict == "inconclusive"


def on(install):
    return replace(CASE, arms={name: Arm("vllm", "m", f"--{name}", install=install) for name in CASE.arms})


@pytest.mark.parametrize(
    ("old", "new"), [("pypi:vllm==1.0", "pypi:vllm==1.1"), ("docker://vllm:1.0", "docker://vllm:1.1")]
)
@pytest.mark.parametrize("tolerance", [None, 0.5])
def test_the_old_build_is_launched_by_default_once_there_is_a_new_one(tmp_path, old, new, tolerance):
    store(tmp_path, on(old), build=Build(source=old))
    assert with_live_twin(on(old), tmp_path) == (on(old), "")
    case, _ = with_live_twin(on(new), tmp_path)
    assert case.arms["tuned.baseline"].install == old
    figures = speeds(control=67, tuned=133, **{"tuned.baseline": 200})
    builds = both(Build(source=new)) | {"tuned.baseline": Build(source=old)}
    with simulated(case, figures, tmp_path, baselines=tmp_path, builds=builds) as (experiment, _):
        assert experiment.tuned["load"].holds_baseline(tolerance=tolerance).verdict == "fail"
        assert "tuned.baseline" in [launch.arm for launch in launches_of(experiment)]


@pytest.mark.parametrize(("version", "twin"), [("1.0", None), ("2.0", "pypi:engine==1.0 needed==1.0")])
def test_a_dependency_that_changes_with_a_fresh_install_brings_the_old_build_back(tmp_path, version, twin):
    arm = Arm("custom", "m", command="python -c serve {server.port}", install="pypi:engine==1.0")
    case = replace(CASE, arms={"control": arm, "tuned": replace(arm, args="--tuned")})
    store(tmp_path, case, build=Build(source=arm.install, packages={"needed": "1.0"}))

    def install():
        fakes.venv_with(cache.folder_of(recipe_in(arm.install)), "needed", version)

    arms = with_live_twin(case, tmp_path, install=install)[0].arms
    assert getattr(arms.get("tuned.baseline"), "install", None) == twin


@pytest.mark.parametrize(("may_tie", "verdict"), [(False, "fail"), (True, "pass")])
def test_a_quoted_lead_shrinks_to_a_tie_only_if_the_claim_says_so(tmp_path, may_tie, verdict):
    shares = {arm: {"load": {"output_throughput": [share]}} for arm, share in {"control": 0.7, "tuned": 1}.items()}
    store(tmp_path, launches=shares, relative=True, **QUOTED)
    assert held(tmp_path, 100, 100, claim=lambda arm: arm.holds_gap(to="control", may_tie=may_tie)).verdict == verdict


def test_a_run_that_is_taken_up_keeps_the_arms_that_it_had(tmp_path):
    store(tmp_path, on("pypi:vllm==1.0"), build=Build(source="pypi:vllm==1.0"))
    case = on("pypi:vllm==1.1")
    with simulated(case, {}, tmp_path) as (experiment, _):
        known = experiment.loop.evidence().case
    assert with_live_twin(case, tmp_path, known) == (case, "")


def test_what_a_slower_machine_is_allowed_does_not_extend_to_memory():
    assert CASE.baseline_tolerance_for("median_ttft_ms") == 1
    assert CASE.baseline_tolerance_for("peak_host_memory_mib") == 0.05


@pytest.mark.parametrize("claim", ["does_not_regress", "holds_baseline"])
def test_paced_traffic_is_held_to_its_latency_unless_a_metric_is_named(tmp_path, claim):
    def figures(latency):
        by_arm = {"control": 100, "tuned": latency}
        return {arm: {"load": {"output_throughput": 50, "mean_e2el_ms": ms}} for arm, ms in by_arm.items()}

    case = fakes.case(workloads={"load": replace(fakes.LOAD, request_rate=2)})
    store(tmp_path, case, figures=figures(100))
    with simulated(case, figures(300), tmp_path, baselines=tmp_path, builds=both(OLD)) as (experiment, _):
        assert getattr(experiment.tuned["load"], claim)().verdict == "fail"
