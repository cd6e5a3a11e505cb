import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.stored import run_folder
from tunegate.errors import InputError, StorageError
from tunegate.model.baselines import Baseline, Revision
from tunegate.model.records import Answer, Evaluation, Identity, Launch, Measurement
from tunegate.store.records import read_record, write_record
from tunegate.system.files import write_all_or_none


def launch(**fields):
    return Launch(arm="tuned", index=1, started="", engine="vllm", **fields)


def test_a_launch_with_all_of_mmlu_in_long_replies_can_be_read(tmp_path):
    answers = [Answer(id="q", correct=True, choice="A", reply="é" * 2500)] * 14_042
    write_record(tmp_path / "launch", launch(evaluations={"mmlu": Evaluation(protocol="", answers=answers)}))
    assert (tmp_path / "launch").stat().st_size > 68_000_000
    assert read_record(tmp_path / "launch", Launch).evaluations["mmlu"].answers == answers


def test_nothing_is_written_that_could_not_be_read(tmp_path):
    assert write_record(tmp_path / "launch", launch(problems=["\ud800"])) == read_record(tmp_path / "launch", Launch)
    with pytest.raises(StorageError, match="could not be read again"):
        write_record(tmp_path / "nan", launch(measurements={"load": Measurement(metrics={"duration": float("nan")})}))


@pytest.mark.parametrize("step", ["os.fsync", "pathlib.Path.replace"])
@pytest.mark.parametrize("error", [OSError(28, "No space left"), KeyboardInterrupt()])
def test_several_files_are_written_all_or_none(tmp_path, monkeypatch, step, error):
    for name in "ac":
        (tmp_path / name).write_text("old")
    real, calls = os.fsync if step == "os.fsync" else Path.replace, []

    def third_fails(*args):
        calls.append(args)
        if len(calls) == 3:
            raise error
        return real(*args)

    monkeypatch.setattr(step, third_fails)
    with pytest.raises((StorageError, KeyboardInterrupt)):
        write_all_or_none({tmp_path / name: b"new" for name in "abc"})
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a": "old", "c": "old"}


@pytest.mark.parametrize("output", ["a closed pipe", "a full disk"])
@pytest.mark.parametrize("options", [["--help"], ["--format=html"], ["--json"]])
def test_output_that_cannot_be_written_is_one_message_and_no_verdict(tmp_path, output, options):
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "w") as pipe, Path("/dev/full").open("w") as full:
        command = [sys.executable, "-m", "tunegate", "report", run_folder(tmp_path).path, *options]
        done = subprocess.run(command, stdout=pipe if "pipe" in output else full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr.count("\n"), "could not be written" in done.stderr) == (2, 1, True)


def test_an_error_in_tunegate_itself_is_not_a_failed_verdict(cli, monkeypatch):
    monkeypatch.setattr("tunegate.cli.report.Run.open", lambda path: 1 / 0)
    result = cli("report", "run")
    assert (result.status, "ZeroDivisionError" in result.err) == (2, True)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("mark", "encoding"), [("", "utf-8"), *(("\ufeff", f"utf-{n}") for n in (8, "16-le", "16-be"))]
)
def test_a_record_is_the_same_however_an_editor_saved_it(tmp_path, version, newline, mark, encoding):
    written = write_record(path := tmp_path / "baseline.json", baseline("caf\u00e9"))
    text = path.read_text().replace('"format": 2', f'"format": {version}')
    path.write_bytes((mark + text.replace("\n", newline)).encode(encoding))
    assert read_record(path, Baseline) == written


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le", "utf-16-be", "utf-32"])
def test_a_record_in_another_encoding_is_refused_by_that_cause(tmp_path, version, encoding):
    write_record(path := tmp_path / "baseline.json", baseline("caf\u00e9"))
    path.write_bytes(path.read_text().replace('"format": 2', f'"format": {version}').encode(encoding))
    with pytest.raises(InputError, match="Save it as UTF-8"):
        read_record(path, Baseline)


def baseline(reason):
    identity = Identity(device="H100", device_count=1, arms={}, workloads={})
    history = [Revision(date="2026", kind="quoted", reason=reason, arms={"tuned": {}})]
    return Baseline(case="case", hardware="h100", identity=identity, launches={}, history=history)
