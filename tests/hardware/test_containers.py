import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from huggingface_hub import constants

from tests.support import fakes
from tunegate import Arm
from tunegate.claims.repeats import Works
from tunegate.engines import engine_named
from tunegate.hardware import containers
from tunegate.hardware.containers import Container


@pytest.fixture
def docker(tmp_path, monkeypatch):
    """Gives the calls so far."""
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/docker").symlink_to(Path(fakes.ENGINE).with_name("fake_docker.py").resolve())
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    monkeypatch.setattr(constants, "HF_HOME", str(tmp_path / "hf"))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hf/hub"))
    calls = Path(os.environ["FAKE_TRACES"], "docker")
    return lambda verb: [call for call in map(json.loads, calls.read_text().splitlines()) if call["args"][0] == verb]


def values_of(flag, args):
    return [args[place + 1] for place, word in enumerate(args) if word == flag]


@pytest.mark.parametrize("route", [{"install": "docker://IMAGE"}, {"prefix": "docker run --rm IMAGE"}])
def test_a_container_keeps_its_environment_and_caches_and_is_removed(real_loop, docker, tmp_path, monkeypatch, route):
    monkeypatch.setenv("HF_TOKEN", "hunter2-inherited")
    monkeypatch.setenv("NCCL_DEBUG", "INFO")
    arm = Arm("llamacpp", fakes.ENGINE, env={"KNOB": "1", "MY_API_KEY": "hunter2-own"}, **route)
    assert all(real_loop(fakes.case(arms={"tuned": arm})).settle([Works(arm="tuned")]))
    (run,) = docker("run")
    passed = {"KNOB": "1", "MY_API_KEY": "hunter2-own", "HF_TOKEN": "hunter2-inherited", "NCCL_DEBUG": "INFO"}
    assert passed.items() <= run["env"].items()
    assert "hunter2" not in " ".join(run["args"])
    mounts = [volume.split(":")[1] for volume in values_of("--volume", run["args"])]
    for needed in (run["env"]["HF_HUB_CACHE"], run["env"]["TRITON_CACHE_DIR"], fakes.ENGINE):
        assert any(Path(needed).is_relative_to(mount) for mount in mounts)
    assert run["env"]["HF_HOME"] == str(tmp_path / "hf")
    assert docker("rm")[-1]["args"] == ["rm", "--force", *values_of("--name", run["args"])]


def test_a_killed_run_removes_its_container(docker, tmp_path):
    (tmp_path / "test_it.py").write_text(
        "from tests.support import fakes\nfrom tunegate import Arm\nfrom tunegate.plugin import case_fixture\n"
        "arm = Arm('llamacpp', fakes.ENGINE, '--fault stalls-under-load', install='docker://IMAGE')\n"
        "case = case_fixture(fakes.case(arms={'tuned': arm}))\n"
        "def test_it(case):\n    assert case.tuned.never_logs('error')\n"
    )
    env = os.environ | {"HF_HOME": str(tmp_path / "hf")}
    with subprocess.Popen([sys.executable, "-m", "pytest", "-m", "cpu"], cwd=tmp_path, env=env) as session:
        assert fakes.eventually(Path(os.environ["FAKE_TRACES"], "stalled").exists)
        session.kill()
    assert fakes.eventually(lambda: docker("rm") and not fakes.survivors())


def test_what_the_prefix_mounts_itself_is_not_mounted_again(docker, tmp_path):
    prefix = ["sudo", "docker", "run", "-v", "/data:/root/.cache/huggingface", "-v", "/m:/m:ro", "IMAGE"]
    container = Container.started_by(prefix)
    command = container.run_command("name", {}, [Path("/m")])
    assert len(values_of("--volume", command)) == 1  # the compile cache
    assert "HF_HOME" not in " ".join(command)
    assert container.remove_command("name") == ["sudo", "docker", "rm", "--force", "name"]


@pytest.mark.parametrize(
    ("options", "driver", "remedies"),
    [
        (["IMAGE"], 13, []),
        (["other"], 13, ["docker pull other"]),
        (["IMAGE"], 12, ["Upgrade the NVIDIA driver."]),
        (["--gpus", "all", "IMAGE"], 13, ["Install the NVIDIA Container Toolkit."]),
    ],
)
def test_what_would_stop_a_container_is_a_caution(docker, monkeypatch, options, driver, remedies):
    monkeypatch.setattr(containers, "_GPU_HOOKS", ["no-such-hook"])
    cautions = Container.started_by(["docker", "run", *options]).cautions(driver)
    assert [caution[-len(remedy) :] for caution, remedy in zip(cautions, remedies, strict=True)] == remedies


def test_a_model_that_links_into_a_hub_cache_brings_the_files_that_it_links_to(tmp_path):
    snapshot, blobs, model = tmp_path / "hub/snapshots/abc", tmp_path / "hub/blobs", tmp_path / "models/name"
    for folder in (snapshot, blobs, model.parent):
        folder.mkdir(parents=True)
    (blobs / "123").touch()
    (snapshot / "config.json").symlink_to("../../blobs/123")
    model.symlink_to(snapshot)
    assert engine_named("vllm").folders(Arm("vllm", str(model))) == [model.parent, snapshot, blobs]
