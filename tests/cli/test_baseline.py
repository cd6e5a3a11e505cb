import json
import os

import pytest

from tests.support import fakes
from tests.support.stored import run_folder
from tunegate.model.records import Identity
from tunegate.model.specs import RunSpec
from tunegate.store import baselines
from tunegate.store.runs import Run


@pytest.fixture
def refresh(cli, tmp_path):
    return lambda *args, **run: cli("baseline", "refresh", "--run", run_folder(tmp_path / "runs", **run).path, *args)


@pytest.fixture
def stored(refresh, tmp_path):
    assert refresh(noise=0).status == 0
    return tmp_path / "baselines/cpu/fake.json"


def test_getting_worse_needs_a_reason_and_shows_the_drift(cli, refresh, stored):
    before = stored.read_text()
    refused = refresh(tuned=190, noise=0)
    assert (refused.status, "--reason" in refused.err, "-5.0%" in refused.out) == (2, True, True)
    assert stored.read_text() == before
    for tuned in (190, 180):
        assert refresh("--reason", f"down to {tuned}", tuned=tuned, noise=0).status == 0
    shown = cli("baseline", "show").out
    assert all(part in shown for part in ("-10.0%", "down to 190", "down to 180"))


def test_an_unfinished_run_is_refused(cli, tmp_path):
    run_folder(tmp_path / "runs").update(finished=False)
    assert cli("baseline", "refresh").status == 3
    assert not (tmp_path / "baselines").exists()


def test_a_selection_that_matches_nothing_gives_the_remedy(cli, stored):
    assert "refresh -m h100 --measure" in cli("baseline", "refresh", "-m", "h100").err
    assert cli("baseline", "refresh", "--case", "fake").status == 0


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: text[:100], "is damaged"),
        (lambda text: text.replace('"format": 2', '"format": 3'), "Upgrade tunegate"),
        (lambda text: text.replace('"device": "', '"device": "Other '), "not comparable"),
        (lambda text: text.replace('"input_len": 8', '"input_len": 9'), "input_len is 9 there and 8 here"),
    ],
)
def test_a_baseline_that_does_not_fit_is_not_overwritten(refresh, stored, spoil, message):
    stored.write_text(spoiled := spoil(stored.read_text()))
    assert message in refresh("--reason", "any").err
    assert stored.read_text() == spoiled


def test_a_quoted_baseline_matches_the_family_and_a_measured_one_the_device(stored):
    def on(device):
        return Identity(device=device, device_count=2, arms={}, workloads={})

    assert (
        baselines.mismatches(baselines.load(fakes.ROOT / "baselines/h100/gemma4_dense.json"), on("NVIDIA H100 PCIe"))
        == []
    )
    document = json.loads(stored.read_text())
    document["identity"] |= {"device": "NVIDIA H100 NVL", "device_count": 2}
    stored.write_text(json.dumps(document))
    assert "H100 NVL' there" in baselines.mismatches(baselines.load(stored), on("NVIDIA H100 PCIe"))[0]


def test_a_result_is_imported_as_quoted(cli, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    result = {"completed": 80, "total_input_tokens": 640_000, "total_output_tokens": 80_000, "output_throughput": 430}
    (tmp_path / "r.json").write_text(json.dumps(result))
    command = [
        "baseline",
        "import",
        "r.json",
        "--case",
        f"{fakes.ROOT}/cases/gemma4_dense.py:H100",
        "--source",
        "a post",
    ]
    assert "mean_input_len 1000 against 8000" in cli(*command, "--workload", "chat").err
    assert cli(*command, "--workload", "summ").status == 0
    assert "quoted: source a post" in cli("baseline", "show").out
    assert cli(*command, "--workload", "summ", "--arm", "vllm").status == 0
    (tmp_path / "r.json").write_text(json.dumps(result | {"output_throughput": 5000}))
    assert "summ gap to vllm" in cli(*command, "--workload", "summ", "--arm", "vllm").err


def test_replacing_a_baseline_keeps_its_history_and_marks_the_break(cli, refresh, stored):
    stored.write_text(stored.read_text().replace('"input_len": 8', '"input_len": 9'))
    assert refresh("--replace", tuned=150, noise=0).status == 0
    first, second = baselines.load(stored).history
    assert first.figure("tuned", "load", "output_throughput") == 200
    assert "input_len is 9" in second.fresh_start
    shown = cli("baseline", "show").out
    assert ("a break" in shown, "-25.0%" in shown) == (True, False)


def test_a_refresh_that_worsens_only_a_p99_needs_a_reason(cli, tmp_path):
    def refresh(p99):
        run = run_folder(tmp_path / "runs", noise=0)
        for launch in run.case("fake").launches():
            launch.measurements["load"].metrics["p99_ttft_ms"] = p99
            run.case("fake").add(launch)
        return cli("baseline", "refresh", "--run", run.path)

    assert (refresh(50).status, refresh(50).status) == (0, 0)
    assert "gets worse in control's load p99_ttft_ms" in refresh(80).err


@pytest.mark.parametrize(("marker", "status"), [("cpu", 3), ("h100", 0)])
def test_an_older_run_does_not_stand_in_for_one_that_measured_nothing(cli, tmp_path, marker, status):
    os.utime(run_folder(tmp_path / "runs").path / "run.json", (0, 0))
    Run(tmp_path / "runs/latest").start(RunSpec(words=["-m", marker], marker=marker))
    assert cli("baseline", "refresh", "-m", "cpu").status == status
