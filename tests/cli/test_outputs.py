import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.fakes import ROOT


@pytest.fixture
def stored(tmp_path):
    """A run, baselines and a nightly history in the working folder. Gives the content of every file."""
    shutil.copytree(ROOT / "tests/format1", tmp_path, ignore=shutil.ignore_patterns("b4b9b38"), dirs_exist_ok=True)
    shutil.copytree(tmp_path / "baselines", tmp_path / "elsewhere")
    edited = tmp_path / "elsewhere/cpu/llamacpp_ubatch.json"
    edited.write_text(edited.read_text(), encoding="utf-16")
    (tmp_path / "baselines/cpu/llamacpp_ubatch.json").write_text("<<<<<<< HEAD\n")
    (tmp_path / "link.json").symlink_to("run/run.json")
    for name in ("history.csv", "reported.json"):
        (tmp_path / name).write_text("nights")
    return lambda: {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "output",
    [
        "run/run.json",
        "run/llamacpp_slots/../run.json",
        "link.json",
        "sweep/run.json",
        "run/llamacpp_slots/case.json",
        "run/llamacpp_slots/tuned-1.launch.json",
        "run/llamacpp_slots/tuned-9.launch.json",
        "run/llamacpp_slots/tuned-1.log",
        "run/llamacpp_slots/tuned.drift.replies.jsonl",
        "baselines/cpu/llamacpp_ubatch.json",
        "elsewhere/cpu/llamacpp_slots.json",
        "elsewhere/cpu/llamacpp_ubatch.json",
        "run/llamacpp_slots/demands.json",
        "history.csv",
        "gate.toml",
        "run",
    ],
)
def test_a_report_takes_the_place_of_nothing_that_is_stored(cli, stored, output):
    before = stored()
    result = cli("report", "run", "-o", output)
    assert result.status == 2
    assert "will not overwrite" in result.err
    assert stored() == before


@pytest.mark.parametrize("output", ["run/report.json", "report.html"])
def test_a_report_replaces_an_earlier_one(cli, stored, output):
    assert cli("report", "sweep", "-o", output).status != 2
    assert cli("report", "run", "-o", output).status == 0
    assert "llamacpp_ubatch" in Path(output).read_text()


def test_a_link_and_a_pipe_are_written_through(cli, stored):
    Path("latest.md").symlink_to("today.md")
    cli("report", "run", "-o", "latest.md")
    report = Path("today.md").read_bytes()
    assert b"llamacpp_ubatch" in report
    os.mkfifo("pipe")
    with os.fdopen(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        cli("report", "run", "-o", "pipe")
        assert pipe.read() == report
    assert stat.S_ISFIFO(Path("pipe").stat().st_mode)


def test_a_stream_that_leads_to_a_file_keeps_its_earlier_lines(cli, stored):
    Path("log.txt").write_text("earlier\n")
    with Path("log.txt").open("a") as log:
        cli("report", "run", "-o", f"/dev/fd/{log.fileno()}")
    assert Path("log.txt").read_text().startswith("earlier\n")
    assert "llamacpp_ubatch" in Path("log.txt").read_text()


def test_a_page_on_the_standard_output_is_not_overwritten_by_the_summary(cli):
    Path("h.csv").write_text("time,series,value\n" + "".join(f"{night},tok/s,100\n" for night in range(12)))
    with Path("page.html").open("w") as page:
        subprocess.run([sys.executable, "-m", "tunegate", "history", "h.csv", "-o", "/dev/stdout"], stdout=page)
    assert "<!doctype html>" in Path("page.html").read_text().lower()
