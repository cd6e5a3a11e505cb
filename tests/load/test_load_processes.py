"""What goes wrong between tunegate and its load processes ends the load, with the cause."""

import os


def test_a_line_that_is_no_message_ends_the_load(cli, recorder, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("print('Welcome', flush=True)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    result = cli(*recorder.args, "--input-len=1", "--output-len=1", "--num-prompts=2", "--processes=2")
    assert result.status == 2
    assert "A load process wrote b'Welcome" in result.err
