"""Nothing that a load process prints can disturb a load, and its death ends the load with the cause."""

import os

import pytest


@pytest.fixture
def bench_where_python_first_runs(cli, recorder, tmp_path, monkeypatch):
    def bench(code):
        (tmp_path / "sitecustomize.py").write_text(code)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
        return cli(*recorder.args, "--input-len=1", "--output-len=1", "--num-prompts=2", "--processes=2")

    return bench


def test_a_stray_line_does_not_disturb_the_load(bench_where_python_first_runs):
    result = bench_where_python_first_runs("print('Welcome', flush=True)")
    assert result.json()["completed"] == 2


def test_a_load_process_that_dies_ends_the_load(bench_where_python_first_runs):
    result = bench_where_python_first_runs("import os; os._exit(1)")
    assert result.status == 2
    assert "A load process died" in result.err
