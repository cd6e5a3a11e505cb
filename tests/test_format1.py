"""What the releases of format 1 stored still opens, whole."""

import importlib
import json
import shutil
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest

from tests.support.in_process import pytest_here
from tests.support.stored import nights
from tunegate.errors import InputError
from tunegate.gate import config
from tunegate.model.baselines import Baseline
from tunegate.model.builds import Build
from tunegate.model.outcomes import RunRecord
from tunegate.model.records import CaseRecord, Launch
from tunegate.model.specs import Rejudge, RunSpec, Smoke
from tunegate.store import baselines
from tunegate.store.records import read_record, write_record
from tunegate.store.runs import CaseFolder, Run

STORED = Path(__file__).with_name("format1")
LAST = STORED / "b4b9b38"  # the last release of format 1
RUNS = {path.name: path for path in sorted(LAST.glob("runs/*"))}
RUNS |= {"first-run": STORED / "run", "first-sweep": STORED / "sweep"}
KINDS = {"run.json": RunRecord, "case.json": CaseRecord, "*.launch.json": Launch, "baselines/*/*.json": Baseline}
# Keys whose values have another place now. The reports and the resumed runs below show that they arrive there.
MOVED = {"format", "command", "strict", "smoke", "rejudged", "reproduce", "claims", "figures"}
MOVED |= {"fingerprint", "digests", "setups", "builds", "version", "install"}


def lost(new, old, ignoring=(), place=""):
    """The places in `old` whose value `new` does not have."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old.keys() - set(ignoring):
            yield from lost(new.get(key, "<absent>"), old[key], ignoring, f"{place}.{key}")
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for number, pair in enumerate(zip(new, old, strict=True)):
            yield from lost(*pair, ignoring, f"{place}[{number}]")
    elif new != old:
        yield f"{place} was {old!r}, and is {new!r}"


def printed(name):
    return json.loads((LAST / "printed" / f"{name}.json").read_text())


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def figures_of(run):
    """What a reader of the run learns of each claim, apart from the wording and the level of its interval."""
    keys = ("kind", "arm", "verdict", "tuned", "control", "baseline", "ratio", "difference", "launches")
    claims = [claim for case in run["cases"] for claim in case["claims"]]
    # The last digits of a ratio depend on the processor.
    rounded = json.loads(json.dumps(claims), parse_float=lambda text: round(float(text), 8))
    return [{key: claim.get(key) for key in keys} for claim in rounded]


@pytest.fixture
def suite(cli, tmp_path, monkeypatch):
    """A copy of the suite of the last release, with all that it stored. Gives a function that runs pytest on it."""
    shutil.copytree(LAST / "suite", tmp_path, dirs_exist_ok=True)
    for name in ("runs", "baselines", "history"):
        shutil.copytree(LAST / name, tmp_path / name)
    (tmp_path / "pytest.ini").write_text("[pytest]")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("TUNEGATE_INSTALL_LLAMACPP", "docker://engine:1")

    def simulated_rig(case, context, *_, **__):
        return importlib.import_module("world").rig(case, context.run.case(case.name).path)

    monkeypatch.setattr("tunegate.experiment.session.EngineRig", simulated_rig)
    yield pytest_here
    for name in ("world", "claims"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize("pattern", KINDS)
def test_no_field_is_lost(pattern, tmp_path):
    paths = list(STORED.rglob(pattern))
    assert len(paths) >= 5
    for path in paths:
        record = read_record(path, KINDS[pattern])
        assert list(lost(json.loads(msgspec.json.encode(record)), json.loads(path.read_text()), MOVED)) == [], path
    assert write_record(tmp_path / "again.json", record) == record


@pytest.mark.parametrize("folder", [STORED, LAST])
def test_the_gates_settings_open(folder):
    assert list(config.load(folder / "gate.toml").tiers) == ["base", "extra"]


@pytest.mark.parametrize("name", RUNS)
def test_a_report_has_all_that_it_had(cli, name):
    before = contents(RUNS[name])
    report = cli("report", RUNS[name], "--format=json")
    assert report.status == printed(name)["status"]
    # A command may be spelled in another way, and no longer names the folder that its run has taken.
    assert list(lost(report.json(), printed(name)["document"], ["reproduce"])) == []
    assert [len(case["reproduce"]) for case in report.json()["cases"]] == [
        len(case["reproduce"]) for case in printed(name)["document"]["cases"]
    ]
    assert contents(RUNS[name]) == before


@pytest.mark.parametrize("form", ["markdown", "html", "junit"])
@pytest.mark.parametrize("name", ["first-run", "first-sweep", "mixed", "out-of-time", "sweep", "bisect"])
def test_a_run_keeps_its_verdict(cli, name, form):
    assert cli("report", RUNS[name], "--format", form).status == printed(name)["status"]


@pytest.mark.parametrize(
    ("where", "folder", "name"),
    [(LAST, "baselines", "baselines"), (LAST, "shipped", "shipped"), (STORED, "baselines", "first-baselines")],
)
def test_baselines_are_shown_as_they_were(cli, monkeypatch, where, folder, name):
    monkeypatch.chdir(where)
    assert cli("baseline", "show", "--baselines", folder).out == (LAST / "printed" / f"{name}.txt").read_text()


def test_launches_and_baselines_keep_their_builds():
    build = Build(source="docker://engine:1", version="1.0", packages={"torch": "2.9"})
    assert baselines.load(LAST / "baselines/h100/broken.json").builds == {"control": build, "tuned": build}
    assert Run(RUNS["passed"]).case("measured").launches()[0].build == build


def test_launches_of_a_baseline_without_blocks_pair_by_their_order():
    measured = baselines.load(STORED / "baselines/cpu/llamacpp_slots.json")
    ratios = measured.ratios("tuned", "control", "burst", "output_throughput")
    assert ratios == [15.2179 / 3.75097, 16.6527 / 5.06965, 12.1541 / 4.19429, 13.7463 / 4.44654]
    quoted = baselines.load(LAST / "shipped/h100/gemma4_dense.json")
    assert quoted.ratios("tuned", "vllm", "summ", "output_throughput") == [425 / 868]


def test_the_nightly_history_shows_the_same_and_takes_another_night(suite, cli):
    assert list(lost(cli("history", "history/history.csv", "--json").json(), printed("history")["document"])) == []
    rows = Path("history/history.csv").read_text().splitlines()
    (run,) = nights(Path("nights"), [(110, 100)], first=8)
    night = cli("gate", "night", run.path.rename("cpu"), "--history=history", "--notice=notice.md")
    assert "last good night, 2026-03-04 c3" in night.out
    assert Path("notice.md").read_text() == ""  # the fall was reported then
    assert set(rows) < set(Path("history/history.csv").read_text().splitlines())
    (change,) = cli("history", "history/history.csv", "--json").json()["changes"]
    assert change["index"] == 4


def test_a_run_is_judged_again_with_the_same_figures(suite, cli):
    suite("claims.py", "-m", "h100", "--tunegate-rejudge=runs/mixed", "--tunegate-run=again")
    *measured, quoted = figures_of(cli("report", "again", "--format=json").json())
    *measured_then, quoted_then = figures_of(printed("mixed-again")["document"])
    for now, then in zip(measured, measured_then, strict=True):
        # That release showed only the blocks up to the verdict, and two figures that did not give their ratio.
        assert (now["launches"] or 0) >= (then["launches"] or 0)
        for key in then.keys() - {"launches"}:
            assert now[key] == (pytest.approx(then[key], rel=0.01) if isinstance(then[key], float) else then[key])
    # That release widened the tolerance of a quoted baseline by itself.
    assert quoted == quoted_then | {"verdict": "inconclusive"}


def test_a_quoted_claim_passes_again_once_its_case_gives_the_tolerance_that_it_had(suite, cli):
    world = Path("world.py")
    case = '"quoted", "control", "tuned"'
    world.write_text(world.read_text().replace(case, f"{case}, quoted_tolerance=0.15"))
    suite("claims.py", "-m", "h100", "-k", "published", "--tunegate-rejudge=runs/mixed", "--tunegate-run=again")
    (quoted,) = figures_of(cli("report", "again", "--format=json").json())
    assert quoted == figures_of(printed("mixed-again")["document"])[-1]


def test_the_first_sweep_shows_its_winner_and_why_a_value_failed(cli):
    report = cli("report", RUNS["first-sweep"]).out
    assert "| best |" in report
    assert "unconfirmed" not in report
    assert "failed: fake_engine.py: error: argument --step-ms: invalid float value: 'many'" in report


def test_a_stopped_run_does_not_deny_its_blocks(cli):
    report = cli("report", RUNS["ab-interrupted"]).out
    assert "no claim was judged; a run did not finish" in report
    assert "Rig: 1 block" in report


def test_an_interrupted_run_is_resumed_and_then_holds_both_formats(suite, cli):
    folder = Path("runs/interrupted/measured")
    launches = {path: path.read_bytes() for path in folder.glob("*.launch.json")}
    result = suite("claims.py", "-m", "h100", "-k", "good", "--tunegate-strict", "--tunegate-resume=runs/interrupted")
    assert "Verdict: pass (14 pass)." in result.text
    assert {path: path.read_bytes() for path in launches} == launches
    assert {json.loads(path.read_text())["format"] for path in folder.glob("*.launch.json")} == {1, 2}
    assert cli("report", "runs/interrupted").status == 0
    assert CaseFolder(folder).launches()[0] == CaseFolder(RUNS["interrupted"] / "measured").launches()[0]
    again = suite("claims.py", "-m", "h100", "-k", "good", "--tunegate-strict", "--tunegate-resume=runs/interrupted")
    assert "Verdict: pass (14 pass)." in again.text


@pytest.mark.parametrize(("name", "status"), [("ab-interrupted", 0), ("sweep", 0), ("bisect", 1)])
def test_a_command_resumes_its_run_with_no_other_option(suite, cli, name, status):
    result = cli(name.partition("-")[0], "--resume", f"runs/{name}")
    assert result.status == status, result.err
    assert Run(Path("runs", name)).record().finished


def test_baselines_are_refreshed_and_added_to(suite, cli):
    path, refresh = Path("baselines/h100/measured.json"), ["baseline", "refresh", "--run=runs/mixed", "--case=measured"]
    old = baselines.load(path)
    assert "gets worse" in cli(*refresh).err
    assert cli(*refresh, "--reason=slower").status == 0
    new = baselines.load(path)
    assert new.history[:-1] == old.history
    assert new.history[-1].figure("slow", "load", "output_throughput") == pytest.approx(50, rel=0.01)
    result = {"completed": 2, "duration": 0.08, "total_input_tokens": 16, "total_output_tokens": 8}
    Path("result.json").write_text(json.dumps(result | {"output_throughput": 100}))
    options = ["--case=world.py:QUOTED", "--workload=load", "--arm=control", "--source=the same post"]
    assert cli("baseline", "import", "result.json", *options).status == 0
    assert baselines.load(Path("baselines/h100/quoted.json")).ratios(
        "tuned", "control", "load", "output_throughput"
    ) == [2]


def test_a_smoke_run_and_a_run_that_was_judged_again_stay_what_they_were():
    assert Run(RUNS["smoke"]).record().spec.purpose == Smoke()
    assert Run(RUNS["rejudged"]).record().spec.purpose == Rejudge("runs/mixed")
    assert Run(RUNS["passed"]).record().spec.strict


@pytest.mark.parametrize(
    ("command", "spec"),
    [
        (
            "pytest -m 'h100 or gb200' a.py::t --tunegate-budget 2h --tunegate-slots=4 --tunegate-resume=x -x",
            RunSpec(
                words=["-m", "h100 or gb200", "a.py::t", "-x"],
                marker="h100 or gb200",
                files=["a.py"],
                budget=7200,
                slots=4,
            ),
        ),
        (
            "pytest -mcpu --tunegate-run r --tunegate-launches 4 --tunegate-baselines=b --tunegate-for-baseline",
            RunSpec(words=["-mcpu"], marker="cpu", launches=4, baselines="b", for_baseline=True),
        ),
        (
            "tunegate ab --json --tuned '-np 2' --budget=5 --rig turns --launches 3",
            RunSpec(
                program="ab",
                words=["--tuned", "-np 2", "--launches", "3", "--input-len", "128"],
                budget=300,
                rig="turns",
            ),
        ),
        ("pytest --tunegate-budget=<redacted> --tunegate-slots=0 --tunegate-launches", RunSpec()),
        (
            "tunegate sweep --args '--api-key <redacted>",
            RunSpec(program="sweep", words=["--args", "'--api-key", "<redacted>"]),
        ),
        ("", RunSpec()),
    ],
)
def test_a_command_becomes_a_spec(tmp_path, command, spec):
    run = {"format": 1, "started": "2026", "command": command, "tunegate_version": ""}
    (tmp_path / "run.json").write_text(json.dumps(run))
    assert Run(tmp_path).record().spec == spec


def places_in(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value))[:1]:
            yield value, key
            yield from places_in(value[key])


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("runs/bisect/run.json", RunRecord),
        ("runs/rejudged/run.json", RunRecord),
        ("runs/ab/ab/case.json", CaseRecord),
        ("runs/ab/ab/tuned-1.launch.json", Launch),
        ("baselines/h100/broken.json", Baseline),
    ],
)
def test_a_file_with_any_value_spoiled_opens_or_is_called_damaged(tmp_path, name, kind):
    document, messages = json.loads((LAST / name).read_text()), []
    for holder, key in list(places_in(document)):
        right = holder[key]
        for wrong in (None, 1.5, "x", [[]], {"x": None}):
            holder[key] = wrong
            (tmp_path / "file").write_text(json.dumps(document))
            try:
                read_record(tmp_path / "file", kind)
            except InputError as error:
                messages.append(str(error))
        holder[key] = right
    assert messages
    assert [message for message in messages if "file is damaged" not in message] == []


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
        assert (result.parseoutcomes()["failed"], "and so not judged: control" in str(result.stdout)) == (2, True)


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
def test_launches_without_blocks_are_paired_only_if_they_ran_back_to_back(tmp_path, launches, blocks):
    """Each launch takes five minutes, and a dash is five minutes without one."""
    for number, word in enumerate(launches.split()):
        if word != "-":
            started = f"2026-01-01T10:{5 * number:02}:00+00:00"
            launch = {"format": 1, "arm": word[0], "index": int(word[1]), "started": started, "seconds": 299}
            (tmp_path / f"{word}.launch.json").write_text(json.dumps(launch | {"engine": ""}))
    grouped = {}
    for launch in CaseFolder(tmp_path).launches():
        grouped[launch.block] = grouped.get(launch.block, "") + launch.arm
    assert list(grouped.values()) == blocks


def test_launches_keep_their_digests_when_their_case_is_written_again(tmp_path):
    folder = CaseFolder(shutil.copytree(RUNS["ab"] / "ab", tmp_path / "ab"))
    launches, record = folder.launches(), folder.record()
    for _ in range(2):
        write_record(folder.record_path, record)
        assert folder.launches() == launches
    assert json.loads(folder.record_path.read_text())["format"] == 2


def test_a_report_says_that_an_older_runs_claims_have_other_figures(cli):
    assert "claims keep older figures" in cli("report", RUNS["passed"]).out
