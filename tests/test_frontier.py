from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import fakes
from tests.support.landscape import rig_for
from tests.support.simulation import simulated
from tunegate import TunegateError
from tunegate.claims.repeats import Repeats
from tunegate.claims.review import as_data, judged_again
from tunegate.cli.vary import grids_of
from tunegate.model.metrics import per_device
from tunegate.report.claims import explain

MODEL = f"--model={fakes.ENGINE}"


def batching(settings, workload):
    """A step takes 10 ms, and 2 ms for each request in it. A large limit costs 1 ms."""
    limit = int(settings.get("-np", 4))
    batch = min(limit, workload.max_concurrency)
    step = 10 + 2 * batch + (limit > 1)
    return {"speed": 1000 * batch / step, "median_tpot_ms": step}


@pytest.fixture
def swept(cli):
    def run(*args, engine=batching):
        with rig_for(engine):
            return cli("sweep", MODEL, *args)

    return run


BOTH = ("--vary=-np=1,4", "--vary=max_concurrency=1,2,4")


def test_one_set_of_launches_gives_a_frontier_for_each_value(swept):
    found = swept(*BOTH, "--hardware=h100", "--gpus=2", "--price=3", "--json").json()
    points = {(point["value"], point["max_concurrency"]): point for point in found["frontier"]}
    assert len(points) == 6
    assert found["launches"] < 14
    top = points["4", 4]
    assert top["output_throughput_per_device"] == pytest.approx(4000 / 19 / 2, rel=0.01)
    assert top["tokens_per_user_low"] < 1000 / 19 < top["tokens_per_user_high"]
    assert top["cost_per_million_tokens"] == pytest.approx(6 / (3600 * 4000 / 19) * 1e6, rel=0.01)
    assert top["joules_per_token"] is None
    assert top["on_frontier"]
    assert not points["4", 1]["on_frontier"]
    assert found["winners"] == {"max_concurrency=1": "1", "max_concurrency=2": "4", "max_concurrency=4": "4"}
    assert found["winner"] is None


def test_the_terminal_the_report_and_choose_take_a_sweep_of_loads(swept, cli, tmp_path):
    assert "tok/s a user" in swept(*BOTH).out
    (run,) = (tmp_path / "runs").iterdir()
    assert "| 4 | max_concurrency=4 |" in cli("report", run).out
    page = cli("report", run, "--format=html").out
    assert page.count('class="line thin') == 6
    assert len(cli("report", run, "--format=json").json()["cases"][0]["frontier"]) == 6
    choice = cli("choose", run, "--json").json()
    assert choice["value"] == 4
    assert choice["worst_loss"] == pytest.approx(1 / 13, abs=0.01)


def test_a_point_that_only_adds_a_queue_is_not_on_the_frontier(swept):
    def engine(settings, workload):
        streams = workload.max_concurrency
        return {"speed": 100 + streams / 8, "median_tpot_ms": 10 - streams / 80, "median_ttft_ms": 50 * streams}

    points = swept("--vary=concurrency=1,8", "--json", engine=engine).json()["frontier"]
    assert [point["on_frontier"] for point in points] == [True, False]


def test_the_load_alone_may_vary(swept):
    found = swept("--vary=concurrency=1,4", "--json").json()
    assert found["verdict"] == "pass"
    assert found["launches"] == 3
    assert [point["max_concurrency"] for point in found["frontier"]] == [1, 4]


@pytest.mark.parametrize(("options", "requests"), [((), [4, 64]), (("--num-prompts=8",), [8, 16])])
def test_a_load_has_enough_requests_for_its_streams(swept, options, requests):
    seen = {}

    def engine(settings, workload):
        seen[workload.max_concurrency] = workload.num_prompts
        return {"speed": 10}

    swept("--vary=max_concurrency=1,16", *options, engine=engine)
    assert list(seen.values()) == requests


@pytest.mark.parametrize(
    ("vary", "field", "values"),
    [
        ("input-len=8,64", "input_len", [8, 64]),
        ("duration=30,2m", "duration", [30, 120]),
        ("range_ratio=0,10%", "range_ratio", [0, 0.1]),
        ("text_prompts=false,true", "text_prompts", [False, True]),
        ('extra_body={},{"a": 1, "b": 2}', "extra_body", [{}, {"a": 1, "b": 2}]),
        ("goodput=ttft:200,ttft:1s tpot:9", "goodput", [{"ttft": 200}, {"ttft": 1000, "tpot": 9}]),
    ],
)
def test_any_field_of_the_load_may_vary(swept, vary, field, values):
    seen = []

    def engine(settings, workload):
        seen.append(getattr(workload, field))
        return {"speed": 100}

    assert swept(f"--vary={vary}", "--max-concurrency=2", engine=engine).status == 0
    assert seen[:2] == values


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--vary=max_concurrency=1,many"], "max_concurrency has a value that it cannot take"),
        (["--vary=max_concurrency=0,1"], "--max-concurrency must be at least 1"),
        (["--vary=seed=1..99:1"], "up to 32 loads"),
        (["--vary=rate=1,inf"], "Choose one with --metric"),
        (["--vary=-np=8..2"], "must rise"),
        (["--vary=-np=2-8"], "A range is 2..8"),
        (["--vary=concurrency=1,2", "--max-concurrency=8"], "leave out its own option"),
        (["--vary=concurrency=1,2", "--search=2"], "Only the load varies"),
        (["--vary=-np=1,2", "--metric=joules_per_token"], "only on GPUs"),
        (["--vary=-np=1..100000:1"], "larger step"),
        (["--vary=-a=1..16", "--vary=-b=0..16"], "add --search"),
        (["--vary=-np=1,2", "--metric=cost_per_million_tokens"], "needs --price"),
        (["--vary=-np=1,2", "--price=-1"], "above 0"),
    ],
)
def test_a_bad_sweep_names_its_cause(swept, options, cause):
    result = swept(*options)
    assert result.status == 2
    assert cause in result.err


@pytest.mark.parametrize(
    ("typed", "values"),
    [
        ("1..4", "1 2 3 4"),
        ("32..300", "32 48 64 96 128 192 256 300"),
        ("0,64..256:96", "0 64 160 256"),
        ("0.8..0.95", "0.80 0.81 0.82 0.83 0.84 0.85 0.86 0.87 0.88 0.89 0.90 0.91 0.92 0.93 0.94 0.95"),
        ("../a,1..b", "../a 1..b"),
    ],
)
def test_a_range_has_round_values(typed, values):
    assert grids_of([f"-x={typed}"])[0].knobs["-x"] == values.split()


@given(st.integers(-(10**9), 10**9), st.integers(1, 10**9), st.sampled_from([1, 1000]))
def test_a_range_rises_from_end_to_end_in_few_steps(low, width, scale):
    ends = [f"{end / scale:.3f}" if scale > 1 else str(end) for end in (low, low + width)]
    numbers = list(map(float, grids_of([f"-x={ends[0]}..{ends[1]}"])[0].knobs["-x"]))
    assert numbers == sorted(set(numbers))
    assert [numbers[0], numbers[-1]] == list(map(float, ends))
    assert len(numbers) <= 64


LOADS = {f"c{count}": replace(fakes.LOAD, max_concurrency=count, num_prompts=4 * count) for count in (1, 4, 16)}
BATCHED = [(80, 12), (200, 20), (200, 20)]


def frontier_claim(folder, control, tuned, noise=0.003, **fields):
    """Each arm is given as its throughput and its TPOT at each load."""
    figures = {}
    for arm, points in (("control", control), ("tuned", tuned)):
        by_load = zip(LOADS, points, strict=True)
        figures[arm] = {name: {"output_throughput": total, "median_tpot_ms": step} for name, (total, step) in by_load}
    with simulated(fakes.case(workloads=LOADS, **fields), figures, folder, noise=noise) as (case, _):
        claim = case.tuned.holds_frontier()
        assert as_data(case.asked[0][0]), "it can be judged again when pytest ends"
        return claim


@pytest.mark.parametrize(
    ("control", "tuned", "verdict"),
    [
        (BATCHED, BATCHED, "pass"),
        ([(80, 12)] * 3, BATCHED, "pass"),  # each user is slower in a batch, and the old point is still to be had
        (BATCHED, [(80, 12)] * 3, "fail"),
        (BATCHED, [(90, 11), (240, 17), (170, 17)], "fail"),  # although its own middle point beats the control's last
        (BATCHED, [(80, 14), (200, 20), (200, 20)], "fail"),
    ],
)
def test_the_claim_holds_every_part_of_the_frontier(tmp_path, control, tuned, verdict):
    assert frontier_claim(tmp_path, control, tuned).verdict == verdict


def test_a_loss_at_the_highest_load_alone_is_named(tmp_path):
    claim = frontier_claim(tmp_path, BATCHED, [*BATCHED[:2], (160, 20)], noise=0)
    assert "On c16, output_throughput is worse: 160 against 200 (-20.0%)." in explain(claim)
    assert len(claim.reasons) == 1


def test_a_noisy_frontier_is_no_pass(tmp_path):
    assert frontier_claim(tmp_path, BATCHED, BATCHED, noise=0.1, max_launches=3).verdict == "inconclusive"


def test_a_frontier_needs_two_loads(tmp_path):
    with simulated(fakes.case(), {}, tmp_path) as (case, _), pytest.raises(TunegateError, match="differ only in"):
        case.tuned.holds_frontier()


def test_a_load_past_every_values_limits_is_a_result(swept, cli):
    def engine(settings, workload):
        return batching(settings, workload) | {"median_ttft_ms": 30 * workload.max_concurrency}

    found = swept(*BOTH, "--goodput=ttft:100", "--json", engine=engine).json()
    assert found["verdict"] == "pass"
    assert found["winners"]["max_concurrency=4"] is None
    assert cli("choose", found["run"], "--json").json()["value"] == 4


def test_twice_the_devices_for_the_same_paced_load_is_a_loss(tmp_path):
    loads = {f"r{rate}": replace(fakes.LOAD, request_rate=rate) for rate in (1, 2)}
    figures = {}
    for arm, devices in (("control", 1), ("tuned", 2)):
        metrics = {"output_throughput": 100, "mean_e2el_ms": 50, "median_tpot_ms": 9}
        figures[arm] = dict.fromkeys(loads, metrics | per_device(metrics, devices, None))
    with simulated(fakes.case(workloads=loads), figures, tmp_path, noise=0.001) as (case, _):
        assert "output_throughput_per_device is worse" in explain(case.tuned.holds_frontier())


def test_later_blocks_undo_a_pass(tmp_path):
    figures = {
        arm: {load: {"output_throughput": 100, "median_tpot_ms": 9} for load in LOADS} for arm in ("control", "tuned")
    }
    with simulated(fakes.case(workloads=LOADS), figures, tmp_path, noise=0.003) as (case, _):
        blocks = case.tuned.holds_frontier().launches
        figures["tuned"]["c16"]["output_throughput"] = 80
        case.loop.settle([Repeats(arms=["control", "tuned"], count=blocks + 3)])
        claim, judged = case.asked[0]
        assert judged
        assert not judged_again(as_data(claim), judged, case.loop.evidence())


def test_ab_judges_the_cost_like_any_metric(cli):
    def engine(settings, workload):
        return {"speed": 50 if settings else 100}

    with rig_for(engine, noise=0):
        options = ("--tuned=-np 1", "--input-len=8", "--price=3.6", "--metric=cost_per_million_tokens", "--json")
        found = cli("ab", MODEL, *options).json()
    assert found["claims"][0]["metric"] == "cost_per_million_tokens"
    assert found["claims"][0]["verdict"] == "fail"
    assert found["cost_per_million_tokens"] == {"load": pytest.approx({"control": 10, "tuned": 20})}
