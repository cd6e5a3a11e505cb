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
from tunegate.hosts import containers
from tunegate.hosts.base import Node, Spec
from tunegate.hosts.gpus import Gpu
from tunegate.hosts.kinds import host_of


@pytest.fixture
def docker(tmp_path, monkeypatch):
    """Gives the calls so far."""
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/docker").symlink_to(Path(fakes.ENGINE).with_name("fake_docker.py").resolve())
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    monkeypatch.setattr(constants, "HF_HOME", str(tmp_path / "hf"))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hf/hub"))
    calls = Path(os.environ["FAKE_TRACES"], "docker")
    return lambda *verbs: [call for call in map(json.loads, calls.read_text().splitlines()) if call["args"][0] in verbs]


def wrapped(folders=(), **fields):
    node = Node("here", gpus=[Gpu("GPU-0", "H100", "580", "")])
    spec = Spec(role="server", node=node, argv=[], env={}, log=Path("log"), folders=folders)
    return host_of(Arm("vllm", "m", **fields)).wrap(spec)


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
    (name,) = values_of("--name", run["args"])
    endings = [call["args"] for call in docker("stop", "rm")]
    assert endings[:2] == [["stop", "-t", "10", name], ["rm", "--force", name]]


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
    spec = wrapped([Path("/m")], prefix=prefix)
    assert len(values_of("--volume", spec.argv)) == 1  # the compile cache
    assert "HF_HOME" not in " ".join(spec.argv)
    (name,) = values_of("--name", spec.argv)
    assert spec.cleanup[-1] == f"sudo docker stop -t 10 {name}; exec sudo docker rm --force {name}"


@pytest.mark.parametrize(
    ("runtime", "version", "options"),
    [
        ("docker", "Docker version 28.2.2", {"--gpus": ["all"], "--device": []}),
        ("sudo podman", "", {"--gpus": [], "--device": ["nvidia.com/gpu=all"]}),
        ("docker", "podman version 4.3.1", {"--gpus": [], "--device": ["nvidia.com/gpu=all"]}),
    ],
)
def test_each_runtime_is_asked_for_gpus_in_its_own_way(docker, monkeypatch, runtime, version, options):
    monkeypatch.setenv("TUNEGATE_DOCKER", runtime)
    monkeypatch.setenv("FAKE_DOCKER_VERSION", version)
    command = wrapped(install="docker://IMAGE").argv
    assert {flag: values_of(flag, command) for flag in options} == options


@pytest.mark.parametrize(
    ("given", "gpus"),
    [
        (["--gpus=all"], ["all"]),
        (["--gpus", "2"], ["0", "1"]),
        (["--gpus", '"device=1,3"'], ["1", "3"]),
        (["--gpus=device=GPU-1a,capabilities=compute"], ["GPU-1a"]),
    ],
)
def test_podman_gets_the_gpus_that_a_prefix_names(given, gpus):
    command = wrapped(prefix=["podman", "run", *given, "--rm", "IMAGE"]).argv
    assert values_of("--device", command) == [f"nvidia.com/gpu={gpu}" for gpu in gpus]
    assert command[-2:] == ["--rm", "IMAGE"]


def test_podman_without_gpu_devices_is_a_caution(docker, monkeypatch, tmp_path):
    monkeypatch.setenv("FAKE_DOCKER_VERSION", "podman version 4.3.1")
    monkeypatch.setattr(containers, "_CDI_FOLDERS", [tmp_path])
    container = host_of(Arm("vllm", "m", prefix=["docker", "run", "--gpus", "all", "IMAGE"]))
    (caution,) = container.cautions(True, 13)
    assert "nvidia-ctk cdi generate" in caution
    (tmp_path / "nvidia.yaml").write_text("kind: nvidia.com/gpu\n")
    assert container.cautions(True, 13) == []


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
    cautions = host_of(Arm("vllm", "m", prefix=["docker", "run", *options])).cautions(True, driver)
    assert [caution[-len(remedy) :] for caution, remedy in zip(cautions, remedies, strict=True)] == remedies


def test_a_model_that_links_into_a_hub_cache_brings_the_files_that_it_links_to(tmp_path):
    snapshot, blobs, model = tmp_path / "hub/snapshots/abc", tmp_path / "hub/blobs", tmp_path / "models/name"
    for folder in (snapshot, blobs, model.parent):
        folder.mkdir(parents=True)
    (blobs / "123").touch()
    (snapshot / "config.json").symlink_to("../../blobs/123")
    model.symlink_to(snapshot)
    assert engine_named("vllm").folders(Arm("vllm", str(model))) == [model.parent, snapshot, blobs]
