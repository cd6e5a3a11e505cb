"""An edit to any local file that a command runs makes another build."""

import sys
from pathlib import Path

import pytest

from tunegate import Arm
from tunegate.builds.contents import scripts_digest
from tunegate.engines import install_of

FILES = {
    "app/serve.py": "import os, batching as b\n\ndef main():\n    from kernels.attention import attend\n",
    "app/batching.py": "import serve\nimport queueing\n",
    "app/queueing.py": "",
    "app/kernels/attention.py": "",
    "app/notes.py": "",
    "app/start.sh": 'exec python "$(dirname "$0")/serve.py" "$@"\n',
    "web.py": "from routes import router\n",
    "routes.py": "",
    "module.sh": "exec python -m web\n",
}


def edit_is_noticed(command, edited):
    for name, text in FILES.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    arm = Arm("custom", "m", command=f"{command} --port {{server.port}}")
    before = scripts_digest(install_of(arm))
    Path(edited).write_text(f"{FILES[edited]}# slower\n")
    return scripts_digest(install_of(arm)) != before


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("command", "edited"),
    [
        (f"{sys.executable} app/serve.py", "app/batching.py"),
        (f"{sys.executable} app/serve.py", "app/queueing.py"),
        (f"{sys.executable} app/serve.py", "app/kernels/attention.py"),
        (f"{sys.executable} -m web", "routes.py"),
        ("app/serve.py", "app/batching.py"),
        ("uvicorn web:app", "routes.py"),
        ("sh app/start.sh", "app/queueing.py"),
        ("./module.sh", "routes.py"),
    ],
    ids=lambda text: text.replace(sys.executable, "python"),
)
def test_an_edit_to_a_file_that_is_run_is_noticed(command, edited):
    assert edit_is_noticed(command, edited)


@pytest.mark.parametrize("edited", ["app/notes.py", "routes.py"])
def test_an_edit_to_another_file_is_not(edited):
    assert not edit_is_noticed("sh app/start.sh", edited)
