import os
import subprocess
import threading
import zipfile
from functools import partial
from pathlib import Path

import pytest

from tests.support import fakes
from tunegate import Arm, TunegateError
from tunegate.builds import cache, entries, git
from tunegate.engines import engine_named, install_of
from tunegate.model.builds import recipe_in
from tunegate.store.runs import Run
from tunegate.system import locks

QUICK = ["--model", fakes.ENGINE, "--output-len=2", "--num-prompts=1", "--warmup=0", "--rig=turns"]


def git_in(folder, *words):
    identity = ["-c", "user.name=t", "-c", "user.email=t@example.invalid"]
    return subprocess.check_output(["git", *identity, *words], cwd=folder, text=True).strip()


@pytest.fixture
def repository(tmp_path):
    """Commit 2 does not build, and from commit 4 on the engine is far slower."""
    (folder := tmp_path / "engine").mkdir()

    git = partial(git_in, folder)
    git("init", "-q", "-b", "main")
    commits = []
    for number in range(6):
        step = 80 if number >= 4 else 2
        (folder / "run").write_text(f'#!/bin/sh\n# {number}\nexec {fakes.ENGINE} --step-ms {step} "$@"\n')
        git("add", "run")
        git("commit", "-q", "-m", f"change {number}")
        commits.append(git("rev-parse", "HEAD"))
    (script := tmp_path / "build.sh").write_text(
        f"#!/bin/sh -e\necho >>{tmp_path}/builds\n"
        'if grep -q "# 2" "$1/run"; then echo "error: no such header"; exit 2; fi\n'
        'install -D "$1/run" "$2/bin/llama-server"\n'
    )
    script.chmod(0o755)
    return [f"git:{folder}@{commit} {script}" for commit in commits]


def use(text):
    with cache.in_use(recipe_in(text), "llama-server", print):
        return cache.folder_of(recipe_in(text))


@pytest.mark.parametrize(
    "text",
    ["pypi:vllm", "pypi:vllm>=0.3", "pypi:vllm==0.3.*", "conda:llama.cpp", "git:.@abc1234", "git:--x@a b", "pypi:"],
)
def test_a_build_that_could_mean_something_else_tomorrow_is_refused(text):
    with pytest.raises(TunegateError, match="must name one exact version"):
        Arm("vllm", "m", install=text)


def test_a_branch_is_no_build(repository):
    with pytest.raises(TunegateError, match="A branch moves"):
        install_of(Arm("llamacpp", "m", install=f"{repository[0].partition('@')[0]}@main true")).check()


@pytest.mark.parametrize(("tag", "annotation"), [("nightly", []), ("20261229", ["-m", "tonight"])])
def test_a_tag_that_has_moved_is_another_build(repository, tmp_path, monkeypatch, tag, annotation):
    monkeypatch.chdir(tmp_path)
    for revision, text in (("main", repository[5]), ("main~1", repository[4])):
        git_in(tmp_path / "engine", "tag", "-f", *annotation, tag, revision)
        git.pinned.cache_clear()
        assert use(f"git:engine@{tag} build.sh") == use(text)


@pytest.mark.parametrize(
    ("own", "kept"), [({}, ["/shell"]), ({"PYTHONPATH": "/own"}, ["/own"]), ({"PYTHONPATH": ""}, [])]
)
def test_a_tuned_arm_gets_only_the_pythonpath_that_was_checked(tmp_path, monkeypatch, own, kept):
    monkeypatch.setenv("TUNEGATE_CACHE", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", "/shell")
    env = engine_named("sglang").environment(Arm("sglang", "m", tunings=["gemma4-dense"], env=own))
    assert env["PYTHONPATH"].split(os.pathsep)[1:] == kept


def test_a_script_that_the_builds_commit_has_too_is_refused(cli, repository, tmp_path):
    (tmp_path / "engine/run").chmod(0o755)
    builds = [f"--control-install={repository[0]}", f"--tuned-install={repository[5]}"]
    result = cli("ab", *QUICK, *builds, "--command=llama-server engine/run --port {server.port}")
    assert result.status != 0
    assert "runs today's run, and the build's commit has its own" in " ".join((result.out + result.err).split())


def test_ab_compares_two_commits_builds_each_once_and_records_them(cli, repository, tmp_path):
    options = [f"--control-install={repository[0]}", f"--tuned-install={repository[5]}", "--launches=2", "--json"]
    run = Run(Path(cli("ab", *QUICK, *options).json()["run"]))
    builds = {launch.arm: launch.build for launch in run.case("ab").launches()}
    assert (builds["control"].source, builds["tuned"].source) == (repository[0], repository[5])
    assert f"@{builds['tuned'].commit} " in repository[5]
    assert (tmp_path / "builds").read_text() == "\n\n"
    assert cli("explain", run.path).out.splitlines()[1].startswith("  Build: fake ")


def wheel_of_a_server(folder, version):
    about = f"tiny-{version}.dist-info"
    script = zipfile.ZipInfo(f"tiny-{version}.data/scripts/tiny")
    script.external_attr = 0o100755 << 16
    with zipfile.ZipFile(folder / f"tiny-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(script, f'#!/bin/sh\nexec {fakes.ROOT}/tests/support/plain_server.py "$@"\n')
        wheel.writestr(f"{about}/METADATA", f"Metadata-Version: 2.1\nName: tiny\nVersion: {version}\n")
        wheel.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{about}/RECORD", "")
    return f"pypi:tiny=={version} --no-index --find-links {folder}"


def test_pip_builds_of_a_server_that_tells_no_version_differ_by_their_packages(cli, tmp_path):
    old, new = (wheel_of_a_server(tmp_path, version) for version in ("1.0", "1.1"))
    options = ["--command=tiny --port {server.port}", f"--control-install={old}", f"--tuned-install={new}"]
    run = cli("ab", *QUICK, *options, "--launches=2", "--json").json()["run"]
    explained = " ".join(cli("explain", run).out.split())
    assert "Build: pypi:tiny==1.0" in explained
    assert "Packages: tiny 1.0 -> 1.1" in explained


def test_a_build_that_fails_says_why_and_leaves_nothing(repository):
    with pytest.raises(TunegateError, match=r"(?s)did not install.*no such header"):
        use(repository[2])
    assert not cache.folder_of(recipe_in(repository[2])).parent.exists()


def test_an_edited_build_script_makes_another_build(repository, tmp_path):
    first = use(repository[0])
    (tmp_path / "build.sh").write_text((tmp_path / "build.sh").read_text() + "# edited\n")
    assert use(repository[0]) != first


def test_the_cache_drops_the_build_used_longest_ago_but_none_in_use(repository, monkeypatch):
    first, second = use(repository[0]), use(repository[1])
    os.utime(second.parent / "installed.json", (0, 0))
    monkeypatch.setenv("TUNEGATE_BUILDS_GB", f"{2.5 * entries.Entry(first.parent).receipt().size / 1e9:.9f}")
    third = use(repository[3])
    assert [folder.exists() for folder in (first, second, third)] == [True, False, True]
    monkeypatch.setenv("TUNEGATE_BUILDS_GB", "0")
    with cache.in_use(recipe_in(repository[0]), "llama-server", print):
        fourth = use(repository[4])
    assert [folder.exists() for folder in (first, third, fourth)] == [True, False, True]


def test_nothing_is_installed_while_something_is_timed(repository, tmp_path):
    said = []

    def install():
        with cache.in_use(recipe_in(repository[0]), "llama-server", said.append):
            pass

    installer = threading.Thread(target=install)
    with locks.timing(print):
        installer.start()
        assert fakes.eventually(lambda: len(said) > 2)
        assert not (tmp_path / "builds").exists()
        assert locks.try_lock("install", shared=True) is None  # so no further block starts
    installer.join()
    assert cache.is_installed(recipe_in(repository[0]), "llama-server")


def test_a_block_waits_for_an_install(real_loop):
    from tunegate.claims.repeats import Works

    loop = real_loop(fakes.case())
    loop.check()
    block = threading.Thread(target=loop.settle, args=([Works(arm="tuned")],))
    with locks.installing(print):
        block.start()
        block.join(1)
        assert fakes.starts() == []
    block.join()
    assert len(fakes.starts()) == 1


def test_bisect_builds_only_the_commits_that_it_needs(cli, repository, tmp_path):
    commits = [text.partition("@")[2].split()[0] for text in repository]
    options = ["--commits", f"{commits[0]}..main", "--repo=engine", "--build-command=./build.sh", "--json"]
    result = cli("bisect", *QUICK, *options)
    answer = result.json()
    assert (result.status, answer["first_bad"], answer["subject"]) == (1, commits[4], "change 4")
    assert (answer["last_good"], answer["launches"]) == (commits[3], len(fakes.starts()) + len(answer["skipped"]))
    assert answer["differences"][0].endswith(commits[4][:10])
    assert cli("bisect", *QUICK, *options, "--resume", answer["run"]).json()["first_bad"] == commits[4]
    assert cli("explain", answer["run"]).out.startswith("bisect, from build4 to build5")
