import math
import shlex
import sys
from collections import Counter, defaultdict
from pathlib import Path
from random import Random

import pytest

from tests.support import fakes, h100
from tests.support.landscape import BUSY, CRASH, rig_for
from tunegate.store.runs import Run

KNOBS = ("--vary=-np=1..16:1", "--vary=-ub=32..2048", "--vary=-fa=on,off", "--vary=IDLE=a,b,c")


def hill(settings, workload):
    """Best at -np 10 and -ub 512, with -fa on. Without it, a batch of over 12 crashes."""
    batch, chunk, is_on = int(settings.get("-np", 2)), int(settings.get("-ub", 64)), settings.get("-fa") == "on"
    if batch > 12 and not is_on:
        return CRASH
    speed = 100 * math.exp(-(((batch - 10) / 10) ** 2) - math.log(chunk / 512) ** 2 / 20) * (1.3 if is_on else 1)
    return {"speed": speed, "median_ttft_ms": 20 * batch}


@pytest.fixture
def searched(cli):
    def run(engine, *args, **world):
        with rig_for(engine, **world):
            return cli("sweep", f"--model={fakes.ENGINE}", *args)

    return run


def launches_in(document):
    return Run.open(Path(document["run"])).case("sweep").launches()


@pytest.mark.parametrize("where", [(), ("--hardware=h100",), ("--hardware=h100", "--slots=4")])
def test_it_comes_near_the_best_and_says_what_mattered(searched, where):
    found = searched(hill, *KNOBS, "--search=24", *where, "--json").json()
    assert found["verdict"] == "pass"
    assert found["tried"] == 24
    assert hill(found["leader"], None)["speed"] > 0.95 * 130
    assert found["beats_stock"]
    gains = {effect["knob"]: effect["gain"] for effect in found["effects"]}
    assert gains["-fa"] == pytest.approx(0.3, abs=0.1)
    assert gains["IDLE"] == 0
    launches = launches_in(found)
    assert launches[0].arm == "control"
    assert len({launch.slot for launch in launches if launch.is_try}) == (4 if "--slots=4" in where else 1)


def test_the_leader_meets_the_limits_although_others_are_faster(searched):
    found = searched(hill, *KNOBS, "--search=24", "--goodput=ttft:130", "--metric=output_throughput", "--json").json()
    assert found["leader"]["-np"] == "6"
    assert any(row["result"].startswith("out: only 0%") for row in found["values"])


def test_it_learns_where_the_engine_crashes(searched):
    def crashes_when_large(settings, workload):
        size, other = int(settings.get("-a", 1)), int(settings.get("-b", 1))
        return CRASH if size > 8 else {"speed": 100 - (size - 5) ** 2 + 3 * other}

    options = ("--vary=-a=1..16", "--vary=-b=1..16", "--search=20", "--hardware=h100", "--json")
    found = searched(crashes_when_large, *options).json()
    assert found["leader"]["-b"] == "16"
    assert sum(row["result"].startswith("failed") for row in found["values"]) <= 5  # at random, 10


def steps(settings, workload):
    return {"speed": 100 + 20 * int(settings.get("-a", 0))}


SMALL = ("--vary=-a=1..6", "--search=6", "--hardware=h100", "--json")


def test_the_winner_is_confirmed_on_fresh_blocks_beside_stock_and_the_runner_up(searched):
    found = searched(steps, *SMALL).json()
    assert found["winner"] == "6"
    fresh = Counter(launch.arm for launch in launches_in(found) if not launch.is_try)
    assert fresh.keys() == {"control", "v6_6", "v5_5"}
    assert min(fresh.values()) >= 2
    assert any(each.writer == "v6_6" for launch in launches_in(found) for each in launch.scorings)


def test_a_lucky_try_wins_nothing(searched):
    seen = Counter()

    def lucky_once(settings, workload):
        seen[settings.get("-a")] += 1
        return {"speed": 150 if settings.get("-a") == "3" and seen["3"] == 1 else 100}

    found = searched(lucky_once, *SMALL).json()
    assert found["winner"] is None
    assert found["init"] is None


def test_a_leader_that_misses_the_limits_on_fresh_blocks_gives_way(searched):
    seen = Counter()

    def engine(settings, workload):
        seen[settings.get("-a")] += 1
        return steps(settings, workload) | {
            "median_ttft_ms": 500 if settings.get("-a") == "6" and seen["6"] > 1 else 50
        }

    assert searched(engine, *SMALL, "--goodput=ttft:100").json()["winner"] == "5"


@pytest.mark.parametrize("fault", [BUSY, CRASH])
def test_an_outage_of_the_site_condemns_no_setting(searched, fault):
    launches = []

    def engine(settings, workload):
        launches.append(settings)
        return fault if 3 <= len(launches) <= 4 else steps(settings, workload)

    found = searched(engine, *SMALL).json()
    assert found["winner"] == "6"
    assert not any(row["result"].startswith("failed") for row in found["values"])


@pytest.mark.parametrize("fault", [BUSY, CRASH])
def test_a_site_that_stays_broken_stops_the_search_and_it_can_be_resumed(searched, cli, fault):
    launches = []

    def engine(settings, workload):
        launches.append(settings)
        return fault if len(launches) > 2 else steps(settings, workload)

    stopped = searched(engine, *SMALL)
    assert stopped.status == 3
    assert "whatever their settings" in stopped.json()["notes"][0]
    assert len(launches) <= 6
    with rig_for(steps):
        found = cli("sweep", "--resume", stopped.json()["run"], "--json").json()
    assert found["winner"] == "6"
    assert Counter(launch.arm for launch in launches_in(found) if launch.is_try)[launches_in(found)[1].arm] == 1


def test_a_stock_arm_that_cannot_start_is_beaten_by_one_that_can(searched):
    found = searched(lambda settings, load: steps(settings, load) if settings else CRASH, *SMALL).json()
    assert found["winner"] == "6"


def test_nothing_within_the_limits_is_a_failure(searched):
    result = searched(steps, *SMALL, "--goodput=ttft:1")
    assert result.status == 1
    assert result.json()["leader"] is None


def test_a_budget_ends_the_tries_in_time_to_confirm(searched, monkeypatch):
    clock = [0]
    monkeypatch.setattr("tunegate.cli.running.time.time", lambda: clock[0])

    def engine(settings, workload):
        clock[0] += 300
        return steps(settings, workload)

    found = searched(engine, "--vary=-a=1..200:1", "--search=200", "--hardware=h100", "--budget=3h", "--json").json()
    assert found["beats_stock"]
    assert 15 < found["tried"] < 30
    assert clock[0] <= 3 * 3600


def test_each_combination_counts_at_its_best_load_within_the_limits(searched):
    def engine(settings, workload):
        streams = workload.max_concurrency
        return {"speed": streams * steps(settings, workload)["speed"], "median_ttft_ms": 20 * streams}

    found = searched(engine, *SMALL, "--vary=max_concurrency=1,4,16", "--goodput=ttft:100").json()
    assert found["leader"] == {"-a": "6", "max_concurrency": "4"}


def test_the_first_try_is_the_nearest_to_stock(searched):
    options = ("--vary=-ub=32..4096", "--vary=-fa=off,on", "--search=2", "--json")
    stock = {"control": {"n_ubatch": 2000, "flash_attn": "enabled"}}
    assert launches_in(searched(hill, *options, settings=stock).json())[1].arm.endswith("_2048_on")


def test_the_printed_command_writes_a_suite_that_guards_the_result(searched, cli, tmp_path):
    def engine(settings, workload):
        return {"speed": steps(settings, workload)["speed"] * (2 if settings.get("FAST") == "a b" else 1)}

    result = searched(engine, "--vary=-a=1,2", "--vary=FAST=no,a b", "--search=4", "--args=-t 1", "--env=X=1")
    (command,) = [line.removeprefix("To guard it: ") for line in result.out.splitlines() if "To guard" in line]
    assert cli(*shlex.split(command)[1:]).status == 0
    suite = {"__file__": str(tmp_path / "perf_tests/test_tunegate_defaults.py")}
    exec((tmp_path / "perf_tests/test_tunegate_defaults.py").read_text(), suite)
    tuned, control = suite["CASE"].arms["tuned"], suite["CASE"].arms["control"]
    assert list(tuned.args) == ["-t", "1", "-a", "2"]
    assert tuned.env == {"X": "1", "FAST": "a b"}
    assert control.env == {"X": "1"}
    (run,) = (tmp_path / "runs").iterdir()
    assert "| -a=2 FAST=a b |" in cli("report", run).out
    assert "runner-up" in cli("report", run, "--format=html").out
    assert "is a search" in cli("choose", run).err


def test_a_missing_extra_is_named_before_any_launch(searched, monkeypatch):
    import tunegate.cli

    for name in [
        name for name in sys.modules if name.endswith(("searching", "learning", "surrogate", "search.planner"))
    ]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.delattr(tunegate.cli, "searching", raising=False)
    monkeypatch.setitem(sys.modules, "sklearn.gaussian_process", None)
    assert "tunegate[search]" in searched(steps, *SMALL).err


def test_on_real_processes_a_crash_is_a_result(cli, monkeypatch):
    monkeypatch.setenv("TUNEGATE_INSTALL_LLAMACPP", fakes.ENGINE)
    options = ("--vary=--step-ms=1,10", "--vary=--fault=none,dies", "--args=--step-ms 20", "--rig=turns")
    found = cli("sweep", f"--model={fakes.ENGINE}", *options, "--search=4", "--json").json()
    assert found["leader"] == {"--step-ms": "1", "--fault": "none"}
    assert "--fault mattered: every try failed at dies." in found["notes"]
    assert fakes.survivors() == []


def slower_than_stock(settings, workload):
    return steps(settings, workload) if settings else {"speed": 1000}


def test_an_outage_at_the_start_does_not_leave_stock_unmeasured(searched):
    launches = []

    def engine(settings, workload):
        launches.append(settings)
        return CRASH if len(launches) <= 2 else slower_than_stock(settings, workload)

    found = searched(engine, *SMALL).json()
    assert found["verdict"] == "pass"
    assert not found["beats_stock"]


def test_a_stock_arm_that_stops_working_is_not_beaten(searched):
    launches = []

    def engine(settings, workload):
        launches.append(settings)
        return steps(settings, workload) if settings or len(launches) == 1 else CRASH

    found = searched(engine, *SMALL).json()
    assert found["verdict"] == "invalid"
    assert found["winner"] is None


def test_stock_meets_the_leader_at_its_best_load_whatever_its_try_showed(searched):
    seen = Counter()

    def engine(settings, workload):
        streams = workload.max_concurrency
        seen[str(settings), streams] += 1
        is_unlucky = not settings and streams == 16 and seen["{}", 16] == 1
        speed = steps(settings, workload)["speed"] if settings else 260
        return {"speed": streams * speed, "median_ttft_ms": 500 if is_unlucky else 50}

    assert not searched(engine, *SMALL, "--vary=max_concurrency=4,16", "--goodput=ttft:100").json()["beats_stock"]


def test_a_leader_that_answers_worse_gives_way(searched):
    answers = defaultdict(lambda: h100.answers(Random(0), 0, 0.8), v6_6=h100.answers(Random(0), 0, 0.4))
    answers["control"] = answers.default_factory()
    found = searched(steps, *SMALL, "--task=mmlu", answers=answers).json()
    assert found["winner"] == "5"
    assert [claim["verdict"] for claim in found["claims"]] == ["pass"]


def test_a_secret_variable_stays_out_of_the_printed_command(searched):
    command = searched(steps, *SMALL, "--env=HF_TOKEN=hf_abcdefghijklmnop", "--env=X=1").json()["init"]
    assert "--env=X=1" in command
    assert "HF_TOKEN" not in command
