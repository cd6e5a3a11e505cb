"""What the cache of builds deletes, what it mends, and how long it waits."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.engines.test_builds import QUICK, git_in
from tests.support import fakes
from tunegate import Arm, TunegateError
from tunegate.builds import cache
from tunegate.engines import builtin, install_of
from tunegate.model.builds import recipe_in
from tunegate.system import locks

COPY = 'install -D "$1/run" "$2/bin/llama-server"; echo weights >"$2/lib.so"; echo "$2" >>{folder}/built'


@pytest.fixture
def build(tmp_path):
    """Gives the text of a build, whose script first runs `before`."""
    (repository := tmp_path / "engine").mkdir()
    (repository / "run").write_text(f'#!/bin/sh\nexec {fakes.ENGINE} "$@"\n')
    for words in (["init", "-q"], ["add", "run"], ["commit", "-qm", "first"]):
        git_in(repository, *words)

    def make(name, before=""):
        (script := tmp_path / f"{name}.sh").write_text(f"#!/bin/sh -e\n{before}\n{COPY.format(folder=tmp_path)}\n")
        script.chmod(0o755)
        return f"git:{repository}@{git_in(repository, 'rev-parse', 'HEAD')} {script}"

    return make


@pytest.fixture
def install(real_loop):
    """As a run does. Gives the build's folder in the cache."""

    def run(text):
        real_loop(fakes.case(arms={"tuned": Arm("llamacpp", fakes.ENGINE, install=text)})).check()
        return cache.folder_of(recipe_in(text)).parent

    return run


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def without_mark_and_listing(entry):
    """A cache at format 1 need not have them."""
    for path in entry.iterdir():
        if path.name not in ("install", "checkout", "installed.json"):
            path.unlink()


def test_an_install_deletes_nothing_of_the_users(build, install, monkeypatch):
    ours = install(build("first"))
    builds = ours.parent
    for name in ("my-engine", "vllm-0123456789ab", "other-tool-0123456789ab"):
        (builds / name / "bin").mkdir(parents=True)
        (builds / name / "bin/server").write_text("a week's work")
        (builds / f"{name}.log").write_text("notes")
    (builds / "other-tool-0123456789ab/installed.json").write_text('{"by": "another tool"}')
    for name in ("kept", f"kept-{ours.name}"):
        shutil.copytree(ours, builds / name)
    (builds / f"link-{ours.name}").symlink_to("kept")
    theirs = {path: content for path, content in files_in(builds).items() if f"/builds/{ours.name}" not in str(path)}
    monkeypatch.setenv("TUNEGATE_BUILDS_GB", "0")
    install(build("second"))
    assert not ours.exists()
    assert theirs.items() <= files_in(builds).items()


def test_what_a_killed_install_left_is_dropped(build, install):
    killed = install(build("first"))
    (killed / "installed.json").unlink()
    install(build("second"))
    assert not killed.exists()


def test_a_build_with_only_a_receipt_is_used_and_dropped_in_its_turn(build, install, monkeypatch, tmp_path):
    without_mark_and_listing(entry := install(build("first")))
    install(build("first"))
    assert len((tmp_path / "built").read_text().splitlines()) == 1
    install(build("second"))
    assert entry.exists()
    monkeypatch.setenv("TUNEGATE_BUILDS_GB", "0")
    install(build("third"))
    assert not entry.exists()


def test_a_clone_that_stores_a_password_is_dropped(build, install):
    without_mark_and_listing(entry := install(build("first")))
    receipt = json.loads((entry / "installed.json").read_text())
    receipt["source"] = f"git:https://me:<redacted>@host/engine@{receipt['commit']} build.sh"
    (entry / "installed.json").write_text(json.dumps(receipt))
    install(build("second"))
    assert not entry.exists()


@pytest.mark.parametrize(
    ("lost", "is_listed"), [("bin/llama-server", True), ("bin/llama-server", False), ("lib.so", True)]
)
def test_a_build_that_has_lost_a_file_is_installed_again(build, install, lost, is_listed):
    entry = install(build("first"))
    if not is_listed:
        without_mark_and_listing(entry)
    (entry / "install" / lost).unlink()
    install(build("first"))
    assert (entry / "install" / lost).is_file()


def test_a_build_that_never_had_the_program_is_not_built_again(build, install, tmp_path):
    install(text := build("first"))
    with pytest.raises(TunegateError, match="gave no runnable vllm"):
        install_of(Arm("vllm", "m", install=text)).check()
    assert len((tmp_path / "built").read_text().splitlines()) == 1


def test_an_arm_that_names_no_llamacpp_gets_the_built_in_one_from_the_cache(monkeypatch):
    monkeypatch.delenv("TUNEGATE_INSTALL_LLAMACPP", raising=False)
    assert install_of(Arm("llamacpp", "m")).executable().startswith(str(cache.folder_of(recipe_in(builtin.SOURCE))))
    assert install_of(Arm("llamacpp", "m", prefix="ssh other")).executable() == "llama-server"


@pytest.fixture
def other_job(build, tmp_path):
    """On the same cache, with locks of its own. It is in the middle of an install until the file `go` is there."""
    text = build("slow", f"touch {tmp_path}/begun; until [ -e {tmp_path}/go ]; do sleep 0.05; done")
    command = [sys.executable, "-m", "tunegate", "ab", *QUICK, f"--control-install={text}", "--budget=10m"]
    env = os.environ | {"TUNEGATE_LOCKS": str(tmp_path / "other-locks")}
    with subprocess.Popen([*command, f"--tuned-install={fakes.ENGINE}"], env=env, cwd=tmp_path) as job:
        try:
            assert fakes.eventually((tmp_path / "begun").exists)
            yield text
        finally:
            job.terminate()


def test_another_jobs_running_install_is_neither_deleted_nor_repeated(build, install, other_job, tmp_path):
    install(build("mine"))
    recipe = recipe_in(other_job)
    assert (cache.checkout_of(recipe) / "run").is_file()
    with cache.in_use(recipe, "llama-server", lambda waiting: (tmp_path / "go").touch()):
        assert (tmp_path / "built").read_text().split().count(str(cache.folder_of(recipe))) == 1


@pytest.fixture
def hanging(build, tmp_path):
    """It fails by itself in the end, so that a test which waits for it fails too."""
    yield build("hangs", f"echo $$ >{tmp_path}/pid; sleep 60; exit 1")
    if (tmp_path / "pid").exists():
        assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))
    os.close(locks.try_lock("install"))


def test_a_build_that_hangs_ends_with_the_budget(cli, hanging):
    result = cli("ab", *QUICK, f"--control-install={hanging}", f"--tuned-install={fakes.ENGINE}", "--budget=2s")
    assert result.status == 3
    assert "budget is spent" in result.out
    assert not cache.folder_of(recipe_in(hanging)).parent.exists()


def test_bisect_does_not_blame_a_build_for_the_budget(cli, build, hanging):
    Path("list").write_text(f"{hanging}\n{build('sound')}\n")
    answer = cli("bisect", *QUICK, "--builds=list", "--budget=2s", "--json").json()
    assert answer["skipped"] == {}
    assert "budget" in answer["notes"][0]


def test_a_build_that_hangs_ends_at_the_stated_limit(install, hanging, monkeypatch):
    monkeypatch.setenv("TUNEGATE_BUILD_MINUTES", "0.02")
    with pytest.raises(TunegateError, match=r"stopped after 0\.02 minutes.*TUNEGATE_BUILD_MINUTES"):
        install(hanging)


@pytest.mark.parametrize("lock", ["install", "cpu"])
def test_a_wait_for_another_job_ends_with_the_budget(cli, lock):
    arms = [f"--control-install={fakes.ENGINE}", f"--tuned-install={fakes.ENGINE}", "--tuned=-np 2"]
    with locks.held(lock, print):
        result = cli("ab", *QUICK, *arms, "--budget=1s")
    assert result.status == 3
    assert "budget is spent" in result.out
    assert fakes.starts() == []
