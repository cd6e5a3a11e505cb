"""Random suites, run and resumed with random crashes, interruptions, selections and orders."""

import os
import random
import re
from collections import Counter

import pytest

from tests.support.in_process import run_session, write_suite
from tests.support.simulation import SimulatedRig
from tunegate.errors import InputError
from tunegate.gate.publish import read_results
from tunegate.report import document, junit, markdown

RUNS = int(os.environ.get("RANDOM_RUNS", 25))
SOUND = ["assert holds(case)", "case.tuned['load'].does_not_regress()", "assert case.tuned.never_logs('slow kernel')"]
UNSOUND = ["assert is_false(case)", "is_open(case)", "holds(case); assert 0", "holds(case); pytest.skip()", "pass"]


class World:
    """One run's luck. It is also a plugin, which shuffles the tests, notes them and sometimes stops the session."""

    def __init__(self, seed):
        self.draw = random.Random(seed)
        self.finished = []  # launches that the rig gave to the loop
        self.selected, self.ended = set(), set()
        self.risk = 0

    def maybe_stop(self):
        if self.draw.random() < self.risk:
            raise self.draw.choice([KeyboardInterrupt(), pytest.exit.Exception("enough", returncode=0)])

    def rig(self, case, *args, **given):
        world = self

        class Unlucky(SimulatedRig):
            def run(self, *args):
                for launch in super().run(*args):
                    world.maybe_stop()
                    world.finished.append((case.name, launch))
                    yield launch

        return Unlucky(case, *args, **given)

    def pytest_collection_modifyitems(self, items):
        self.draw.shuffle(items)

    def pytest_collection_finish(self, session):
        self.selected |= {item.nodeid for item in session.items}

    def pytest_runtest_teardown(self):
        self.maybe_stop()

    def pytest_runtest_logfinish(self, nodeid):
        self.ended.add(nodeid)


@pytest.fixture(scope="module")
def verdicts():
    seen = Counter()
    yield seen
    print(f"\nSessions by verdict: {dict(seen)}")


@pytest.mark.parametrize("seed", range(RUNS))
def test_a_pass_is_measured_the_verdicts_agree_and_no_launch_is_lost(tmp_path, seed, verdicts):
    world = World(seed)
    draw = world.draw
    bodies = [draw.choice(UNSOUND if draw.random() < 0.15 else SOUND) for _ in range(draw.randint(1, 4))]
    tests = "".join(f"def test_{n}(case):\n    {body}\n" for n, body in enumerate(bodies))
    write_suite(tmp_path, tests, "*(fakes.case(name=name, max_launches=3) for name in 'ab')")
    crashes = {(arm, index) for arm in ("control", "tuned") for index in range(1, 9) if draw.random() < 0.08}
    slow_start = draw.choice([2, 3, None, None, None, None])
    logs = {"tuned": lambda index: "slow kernel" * (index == slow_start)}
    wants_strict, is_strict = draw.random() < 0.6, False
    for world.risk in draw.choices([0, 0.05, 0.2], k=draw.randint(1, 3)):
        args = ["--tunegate-strict"] * (wants_strict ^ (draw.random() < 0.15))
        is_strict |= bool(args)  # a run stays strict
        args += draw.choice([[], [], ["-x"], ["--runxfail"], ["-k", f"test_{draw.randrange(len(bodies))}"]])
        result = run_session(tmp_path, *args, rig=world.rig, plugins=[world], crashes=crashes, logs=logs)
        report = document.read([result.run])
        verdicts[str(report.verdict)] += 1
        check_launches(world, result.run)
        check_agreement(result, report, is_strict, tmp_path)
        if report.verdict == "pass":
            check_pass(world, result.run, bodies, is_strict)
        if passes_gate(tmp_path):
            assert len(result.run.record().outcomes) == 2 * len(bodies)


def check_launches(world, run):
    for case, launch in world.finished:
        assert launch in [*run.case(case).launches(), *run.case(case).set_aside()]


def passes_gate(folder):
    (folder / "results").mkdir(exist_ok=True)
    (folder / "run").rename(folder / "results/cpu")
    try:
        return read_results(folder / "results", ["cpu"], "").ruling.passes_gate
    except InputError:
        return False
    finally:
        (folder / "results/cpu").rename(folder / "run")


def check_agreement(result, report, is_strict, folder):
    verdict = report.verdict
    assert set(re.findall(r"^Verdict: (\w+)", result.text, re.MULTILINE)) == {verdict}, result.text
    assert f"tunegate: {verdict}" in markdown.render(report).splitlines()[0]
    if verdict == "pass":
        assert (result.status, "<failure" in junit.render(report)) == (0, False), result.text
    elif is_strict or report.runs[0].claims or verdict == "fail":
        assert (result.status != 0, "<failure" in junit.render(report)) == (True, True), result.text
    assert passes_gate(folder) <= (verdict == "pass" and is_strict)
    if verdict == "pass" and is_strict and not report.runs[0].left_out:
        assert passes_gate(folder)


def check_pass(world, run, bodies, is_strict):
    """By the suite's own text and the stored launches, and not by the code under test."""
    assert world.selected <= world.ended
    outcomes = {outcome.test: outcome for outcome in run.record().outcomes}
    for test in world.selected:
        number, case = re.search(r"test_(\d)\[(\w)\]", test).groups()
        body, folder = bodies[int(number)], run.case(case)
        if "skip" in body and not is_strict:
            assert outcomes[test].status == "skipped"
            continue
        assert (body in SOUND, outcomes[test].status) == (True, "passed")
        sound = [launch for launch in folder.launches() if not launch.problems]
        if "never_logs" in body:
            assert any(launch.arm == "tuned" for launch in sound)
            logged = [(folder.path / log).read_text() for each in folder.launches() for log in each.logs]
            assert "slow kernel" not in "".join(logged)
        else:
            assert list(Counter(launch.block for launch in sound).values()).count(2) >= 2
