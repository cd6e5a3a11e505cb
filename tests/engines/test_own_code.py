"""A build runs its own code, whatever lies in the working folder or on PYTHONPATH."""

import os
import subprocess
from itertools import count
from pathlib import Path

import pytest

from tests.support import fakes
from tunegate import Arm, TunegateError
from tunegate.builds import cache, entries
from tunegate.engines import install_of
from tunegate.experiment.commands import members
from tunegate.hosts.base import Node
from tunegate.model.builds import recipe_in

SERVER = (fakes.ROOT / "tests/support/plain_server.py").read_text()


@pytest.fixture(autouse=True)
def _in_a_checkout(tmp_path, monkeypatch):
    (tmp_path / "checkout").mkdir()
    monkeypatch.chdir(tmp_path / "checkout")


def write(name, text="print('today')"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)
    Path(name).chmod(0o755)


def build_with(package, folder="env", text="print('built')"):
    """Its `bin/PACKAGE` imports the package, with the working folder first, as uvicorn has it."""
    folder = Path(folder).absolute()
    fakes.venv_with(folder, package, "1.0")
    packages = next(folder.glob("lib/*/site-packages"))
    write(packages / f"{package}.py", text)
    write(folder / "bin" / package, f"#!{folder}/bin/python\nimport sys\nsys.path.insert(0, '')\nimport {package}")
    return packages


def custom(command, **fields):
    return Arm("custom", "m", command=f"{command} {{server.port}}", **fields)


def printed_by(arm, *others):
    clean = install_of(arm).clean_start([arm, *others])
    (member,) = members(arm, [Node("here")], map(str, count(1)), "name", Path(), clean)
    env = os.environ | member.spec.env
    return subprocess.check_output(member.spec.argv, env=env, cwd=member.spec.working_folder, text=True).strip()


@pytest.mark.parametrize("prefix", ["", "nice"])
@pytest.mark.parametrize(
    ("command", "hider"),
    [
        ("python -m app", "app.py"),
        ("python -m app", "app/__init__.py"),
        ("app", "app/__init__.py"),
        ("app", "src/app.py"),
        ("python -m spread.server", "spread/server.py"),
    ],
)
def test_a_build_runs_its_own_package(monkeypatch, command, hider, prefix):
    monkeypatch.setenv("PYTHONPATH", "src")
    write(build_with("app") / "spread/server.py", "print('built')")
    write(hider)
    assert printed_by(custom(command, install="env/", prefix=prefix)) == "built"


def test_a_folder_that_hides_nothing_stays_the_working_folder():
    build_with("app", text="import os; print(os.getcwd())")
    write("app/notes.py")
    assert printed_by(custom("python -m app", install="env/")) == str(Path.cwd())


@pytest.mark.parametrize("path", ["a.txt", "./conf/a.txt", "../a.txt", "app/a.txt"])
def test_relative_paths_work_from_the_clean_folder(path):
    build_with("app", text="import sys; print(open(sys.argv[1].removeprefix('--config=')).read())")
    write("app/__init__.py")
    write(path, "the configuration")
    assert printed_by(custom(f"python -m app --config={path}", install="env/")) == "the configuration"


def test_a_local_module_that_the_build_lacks_still_runs():
    build_with("app")
    write("app.py")
    write("serve.py", "import app")
    assert printed_by(custom("python -m serve", install="env/")) == "built"


@pytest.mark.parametrize(
    ("command", "hider", "env"),
    [
        ("python bin/serve.py", "bin/app/__init__.py", {}),
        ("python -m app", "src/app.py", {"PYTHONPATH": "src"}),
    ],
)
def test_what_no_clean_folder_can_keep_out_is_refused(command, hider, env):
    build_with("app")
    write("bin/serve.py")
    arm = custom(command, install="env/", env=env)
    install_of(arm).check()
    write(hider)
    with pytest.raises(TunegateError, match="may hide the build's own app"):
        install_of(arm).check()


def test_todays_copy_of_a_script_in_the_builds_package_is_refused():
    build_with("app")
    write("app/__init__.py")
    write("app/serve.py")
    with pytest.raises(TunegateError, match="today's copy"):
        install_of(custom("python app/serve.py", install="env/")).check()


@pytest.mark.parametrize("form", ["{}/bin/python -m app", "env A=1 {}/bin/python -m app", "sh -c '{}/bin/app'"])
def test_two_environments_each_run_their_own(form):
    write("app.py")
    arms = {}
    for name in ("old", "new"):
        build_with("app", name, f"print('{name}')")
        arms[name] = custom(form.format(name))
    assert printed_by(arms["old"], arms["new"]) == "old"
    assert printed_by(arms["new"], arms["old"]) == "new"


def test_arms_of_one_environment_run_the_checkout():
    build_with("app")
    write("app.py")
    assert printed_by(custom("env/bin/python -m app"), custom("env/bin/python -m app --tuned")) == "today"


def test_an_arm_that_differs_by_its_pythonpath_runs_what_is_there():
    build_with("app")
    write("app.py")
    write("patched/app.py", "print('patched')")
    control, tuned = custom("env/bin/python -m app"), custom("env/bin/python -m app", env={"PYTHONPATH": "patched"})
    assert printed_by(control, tuned) == "today"
    assert printed_by(tuned, control) == "patched"


def test_a_slower_environment_fails_in_a_checkout_of_its_package(cli):
    write("pkg.py", SERVER)
    build_with("pkg", "old", SERVER)
    build_with("pkg", "new", SERVER.replace("default=2", "default=60"))
    control, tuned = (f"{name}/bin/python -m pkg --port {{server.port}}" for name in ("old", "new"))
    small = ["--output-len=8", "--num-prompts=1", "--rig=turns", "--json"]
    assert cli("ab", "--control-command", control, "--tuned-command", tuned, *small).json()["verdict"] == "fail"


def test_pythonpath_does_not_hide_an_installed_engine(monkeypatch):
    arm = Arm("sglang", "m", install="pypi:sglang==1.0")
    folder = cache.folder_of(recipe_in(arm.install))
    build_with("sglang", folder)
    entries.Entry(folder.parent).finish(arm.install, "")
    write("../source/sglang.py")
    monkeypatch.setenv("PYTHONPATH", "../source")
    assert printed_by(arm) == "built"


def test_an_inherited_pythonpath_hides_no_engine_that_an_arm_names(monkeypatch):
    folder = Path("env").absolute()
    write(build_with("sglang", text="import patched; print('built')") / "patched.py", "print('unpatched')")
    write("../source/patched.py", "print('patched')")
    write("../source/sglang.py")
    write("wrapper", f'#!/bin/sh\nexec {folder}/bin/sglang "$@"\n')
    for variable in ("TUNEGATE_INSTALL_SGLANG", "TUNEGATE_INSTALL_NIGHTLY"):
        monkeypatch.setenv(variable, str(folder))
    monkeypatch.setenv("PYTHONPATH", "../source")
    for install in (str(folder), "nightly", "./wrapper"):
        assert printed_by(Arm("sglang", "m", install=install)) == "patched\nbuilt"
    assert printed_by(Arm("sglang", "m", install="nightly", tunings=["gemma4-dense"])) == "patched\nbuilt"
    assert printed_by(Arm("sglang", "m")) == "today"
    assert printed_by(Arm("sglang", "m", install=str(folder), env={"PYTHONPATH": "../source"})) == "today"


@pytest.mark.parametrize("status", [3, 0])
def test_a_python_that_fails_lets_no_hidden_code_through(status):
    write(build_with("app") / "start.pth", f"import os; os._exit({status})")
    write("app.py")
    with pytest.raises(TunegateError, match="did not say which packages it has"):
        install_of(custom("python -m app", install="env/")).check()


def test_a_python_that_talks_lets_no_hidden_code_through():
    write(build_with("app") / "start.pth", "import sys; print('Welcome')")
    write("about.py")
    write("app.py")
    assert printed_by(custom("python -m app", install="env/")).splitlines()[-1] == "built"
