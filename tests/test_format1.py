"""What the release of format 1 stored still opens, whole."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest

from tunegate.gate import config
from tunegate.model.baselines import Baseline
from tunegate.model.blocks import in_blocks
from tunegate.model.outcomes import RunRecord
from tunegate.model.records import CaseRecord, Launch
from tunegate.store.runs import Run

STORED = Path(__file__).with_name("format1")
KINDS = {"*/run.json": RunRecord, "*/*/case.json": CaseRecord, "*/*/*.launch.json": Launch, "baselines/*/*": Baseline}


def contains(new, old):
    if isinstance(old, dict):
        return all(key in new and contains(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(contains, new, old))
    return new == old


@pytest.mark.parametrize("pattern", KINDS)
def test_no_field_is_lost(pattern):
    paths = list(STORED.glob(pattern))
    assert len(paths) >= 2
    for path in paths:
        read = msgspec.json.decode(path.read_bytes(), type=KINDS[pattern])
        assert contains(json.loads(msgspec.json.encode(read)), json.loads(path.read_text())), path


def test_the_gates_settings_open():
    assert list(config.load(STORED / "gate.toml").tiers) == ["base", "extra"]


@pytest.mark.parametrize("form", ["markdown", "html", "json", "junit"])
@pytest.mark.parametrize("folder", ["run", "sweep"])
def test_a_run_keeps_its_verdict(cli, folder, form):
    assert cli("report", STORED / folder, "--format", form).status == 0


def test_a_sweep_still_feeds_choose(cli):
    chosen = cli("choose", STORED / "sweep", "--json").json()
    assert (chosen["value"], [each["value"] for each in chosen["crashed"]]) == (20, ["many"])


def test_a_baseline_is_shown_and_refreshed_with_its_history(cli, tmp_path):
    shutil.copytree(STORED / "baselines", tmp_path / "baselines")
    assert "llamacpp_ubatch on 2 x" in cli("baseline", "show").out
    assert cli("baseline", "refresh", "--run", STORED / "run", "--reason", "again").status == 0
    assert [len(each["history"]) for each in cli("baseline", "show", "--json").json()["baselines"]] == [2, 2]


def test_its_suite_judges_its_run_again_against_its_baselines(pytester):
    shutil.copytree(STORED / "suite", pytester.path, dirs_exist_ok=True)
    pytester.makeconftest(
        "import llamacpp_cases as cases\nfrom tunegate.plugin import case_fixture\n"
        "slots, ubatch = case_fixture(cases.SLOTS), case_fixture(cases.UBATCH)"
    )
    options = ["claims.py", f"--tunegate-rejudge={STORED / 'run'}", f"--tunegate-baselines={STORED / 'baselines'}"]
    pytester.runpytest_subprocess(*options, "--tunegate-run=again")
    claims = Run(pytester.path / "again").record().claims
    assert len(claims) == 15
    assert all(claim.launches >= 2 and claim.verdict in ("pass", "inconclusive") for claim in claims)
    assert all(claim for claim in claims if claim.kind in ("log", "setting"))
    cases = pytester.path / "llamacpp_cases.py"
    written = cases.read_text()
    for slots, ubatch in [('"', '-ub 64"'), ('-np 1", install="/other/"', '-ub 32", prefix="docker run other"')]:
        cases.write_text(written.replace('-np 1"', slots).replace('-ub 32"', ubatch))
        result = pytester.runpytest_subprocess(*options, "-k", "beat", "-rx")
        assert (result.parseoutcomes()["xfailed"], "and so not judged: control" in str(result.stdout)) == (2, True)


def test_a_case_that_the_run_lacks_is_inconclusive_against_its_baseline_too(tmp_path):
    selection = ["-m", "h100", "-k", "holds_its_baseline", "perf_tests", "-p", "no:cacheprovider"]
    options = [f"--tunegate-rejudge={STORED / 'run'}", f"--tunegate-run={tmp_path / 'again'}"]
    subprocess.run([sys.executable, "-m", "pytest", *selection, *options], cwd=STORED.parents[1])
    assert [claim.verdict for claim in Run(tmp_path / "again").record().claims] == ["inconclusive"] * 2


@pytest.mark.parametrize(
    ("launches", "blocks"),
    [
        ("c1 t1 t2 c2", ["ct", "tc"]),
        ("t1 c1 t2 t3 c2 c3", ["tc", "t", "t", "c", "c"]),
        ("c1 t1 t2 - c2", ["ct", "t", "c"]),
    ],
)
def test_launches_without_blocks_are_paired_only_if_they_ran_back_to_back(launches, blocks):
    """Each launch takes five minutes, and a dash is five minutes without one."""
    stored = [
        Launch(arm=word[0], index=int(word[1]), started=f"2026-01-01T10:{5 * n:02}:00+00:00", seconds=299, engine="")
        for n, word in enumerate(launches.split())
        if word != "-"
    ]
    grouped = {}
    for launch in in_blocks(stored):
        grouped[launch.block] = grouped.get(launch.block, "") + launch.arm
    assert list(grouped.values()) == blocks
