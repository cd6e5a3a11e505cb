"""`explain --profile` on the fake engine, under the real perf."""

import shlex
import subprocess
import sys

import pytest

from tests.support import fakes
from tests.support.sessions import HEAD
from tests.support.simulation import simulated, speeds
from tunegate import Workload
from tunegate.claims.repeats import Repeats
from tunegate.model.findings import JudgedClaim, Ratio, Verdict
from tunegate.model.outcomes import Outcome
from tunegate.model.specs import RunSpec
from tunegate.profiles import perf
from tunegate.store.runs import Run
from tunegate.studies.profile import choose, shortened

LOAD = ["--input-len=8", "--output-len=8", "--num-prompts=1", "--warmup=0", "--rig=turns", f"--model={fakes.ENGINE}"]
SLOWER = "--step-crc-mib 100"


@pytest.fixture(autouse=True)
def _engine(monkeypatch):
    monkeypatch.setenv("TUNEGATE_INSTALL_LLAMACPP", fakes.ENGINE)


@pytest.fixture
def _perf():
    if lack := perf.obstacle():
        pytest.skip(lack)


def check_blames_the_checksum(profile):
    first = profile["hotspots"][0]
    assert "crc32" in first["name"] or "libz" in first["name"] or "zlib" in first["name"]
    assert first["phase"] == "decode"


@pytest.mark.usefixtures("_perf")
def test_the_advised_command_names_the_function_and_changes_no_verdict(cli, tmp_path):
    printed = cli("ab", f"--tuned={SLOWER}", *LOAD).out
    (advised,) = [line.partition(": ")[2] for line in printed.splitlines() if "--profile" in line]
    (run,) = Run.all_in(tmp_path / "runs")
    before = cli("report", run.path, "--json").json()["cases"][0]
    found = cli(*shlex.split(advised)[1:], "--json").json()
    check_blames_the_checksum(found)
    assert len(list((tmp_path / found["folder"]).glob("ab/*.profile/perf.trace.json.gz"))) == 12
    after = cli("report", run.path, "--json").json()["cases"][0]
    assert after["profiles"][0]["hotspots"] == found["hotspots"]
    assert after | {"profiles": []} == before
    assert "Where the time went on load" in cli("report", run.path).out
    assert 'class="more shown"' in cli("report", run.path, "--format=html").out
    assert fakes.survivors() == []


@pytest.mark.usefixtures("_perf")
def test_a_run_of_pytest_is_profiled_through_its_suite_and_an_edit_is_named(cli, tmp_path):
    (tmp_path / "pytest.ini").write_text("[pytest]")
    test = "def test_it(case):\n    assert case.tuned['load'].does_not_regress()\n"
    (tmp_path / "test_it.py").write_text(f"{HEAD}case = case_fixture(fakes.case('', '{SLOWER}'))\n{test}")
    options = ["-m", "cpu", "--tunegate-run=run", "--tunegate-rig=turns", "--junitxml=kept.xml"]
    assert subprocess.run([sys.executable, "-m", "pytest", "-q", *options], capture_output=True).returncode == 1
    junit = (tmp_path / "kept.xml").read_text()
    (tmp_path / "test_it.py").write_text(f"{HEAD}case = case_fixture(fakes.case('', '{SLOWER} --switch'))\n{test}")
    result = cli("explain", "run", "--profile", "--json")
    assert result.status == 0, result.err
    found = result.json()
    check_blames_the_checksum(found)
    assert "tuned is not what the run measured" in found["notes"][-1]
    assert (tmp_path / "kept.xml").read_text() == junit


@pytest.mark.usefixtures("_perf")
def test_a_bisection_ends_with_a_profile(cli, tmp_path):
    for name, words in (("good", ""), ("bad", SLOWER)):
        (tmp_path / name).write_text(f'#!/bin/sh\nexec {fakes.ENGINE} "$@" {words}\n')
        (tmp_path / name).chmod(0o755)
    (tmp_path / "builds.txt").write_text("./good\n./bad\n")
    answer = cli("bisect", "--builds=builds.txt", "--profile", *LOAD, "--json").json()
    assert answer["first_bad"] == answer["profile"]["arm"]
    check_blames_the_checksum(answer["profile"])


def test_without_perf_the_doctor_and_the_command_say_what_to_install(cli, tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/perf").write_text("#!/bin/sh\necho Access is limited >&2\nexit 255\n")
    (tmp_path / "bin/perf").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")
    (tmp_path / "pytest.ini").write_text("[pytest]")
    (tmp_path / "test_it.py").write_text(f"{HEAD}case = case_fixture(fakes.case())\ndef test_it(case): pass\n")
    doctor = cli("doctor", "-m", "cpu")
    assert "perf cannot record (Access is limited)" in doctor.out
    assert doctor.status == 0
    (tmp_path / "builds.txt").write_text("./good\n./bad\n")
    assert "perf_event_paranoid" in cli("bisect", "--builds=builds.txt", "--profile", *LOAD).err


def test_a_failed_baseline_is_profiled_beside_its_own_build_and_not_for_the_tunings_gain(tmp_path):
    case = fakes.case(arms={name: fakes.arm() for name in ("control", "tuned", "tuned.baseline")})
    with simulated(case, speeds(**{"control": 100, "tuned": 180, "tuned.baseline": 200}), tmp_path) as (arms, _):
        run = arms.loop.context.run
        run.start(RunSpec())
        arms.loop.settle([Repeats(arms=list(case.arms), count=2)])
    finding = Ratio(verdict=Verdict.FAIL, against="control")
    about = {"case": "fake", "arm": "tuned", "workload": "load", "metric": "output_throughput"}
    claim = JudgedClaim(**about, kind="baseline", predicate="holds", finding=finding)
    run.update(outcomes=[Outcome(test="t", status="failed", claims=[claim])])
    assert choose(run).against == "tuned.baseline"


def test_a_long_load_is_cut_to_one_wave_of_short_replies():
    load = shortened(Workload(input_len=8000, output_len=1000, num_prompts=4000, max_concurrency=80))
    assert (load.input_len, load.output_len, load.num_prompts) == (8000, 64, 80)


def test_samples_become_spans_and_a_thread_that_spins_is_no_work():
    lines = [
        "  11   5.001000:  7f01 ggml_vec_dot_f16.part.0 (/x/libggml-cpu.so.0.9)",
        "  12   5.001000:  7f02 [unknown] (/x/libgomp.so.1)",
        "  11   5.002100:  7f03 std::vector<int>::at (int) (/x/llama server (deleted))",
        "  11   5.009000:  ffff _raw_spin_lock ([kernel.kallsyms])",
    ]
    assert [(span["cat"], span["name"], span["dur"]) for span in perf.spans(lines)] == [
        ("cpu_op", "ggml_vec_dot_f16", 1000),
        ("spin", "unnamed code in libgomp", 1000),
        ("cpu_op", "std::vector<int>::at (int)", 1100),
        ("cpu_op", "the Linux kernel", 1000),
    ]
