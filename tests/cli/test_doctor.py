import json
import os
import resource
from types import SimpleNamespace

import pytest

from tests.engines.test_builds import git_in
from tests.support import fakes, stand_in_mmlu
from tests.support.sessions import H100, HEAD, IN_EFFECT
from tunegate import Arm, Hardware
from tunegate.engines import models
from tunegate.errors import InputError
from tunegate.experiment.doctor import install_cautions
from tunegate.hosts import machine, memory

PAIR = Hardware("h100", gpus=2)
KERNELS = dict.fromkeys(["flashinfer-python", "flashinfer-cubin", "flashinfer-jit-cache"], "0.6")


@pytest.fixture
def offline(monkeypatch, tmp_path):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
    monkeypatch.setenv("PYTHONPATH", f"{fakes.ROOT}/tests/support/fake_nvml:{fakes.ROOT}")


def test_everything_that_the_h100_case_lacks_is_named_at_once(cli, offline, monkeypatch):
    monkeypatch.chdir(fakes.ROOT)
    monkeypatch.setenv("FAKE_GPUS", "NVIDIA A100")
    monkeypatch.setenv("PATH", os.defpath)
    result = cli("doctor", "-m", "h100", "--json")
    assert (result.status, result.json()["ok"], result.json()["cases"]) == (1, False, ["gemma4_dense"])
    problems = result.json()["problems"]
    lacking = ["Needs 2 x H100", "sglang was not", "vllm was not", "31B-it is not", "assistant is not", "MMLU could"]
    assert [sum(words in problem for problem in problems) for words in lacking] == [1] * 6


@pytest.fixture
def suite(tmp_path):
    def write(case):
        (tmp_path / "pytest.ini").touch()
        needs = ("load", "mmlu") if "mmlu" in case else ("load",)
        test = f"@pytest.mark.needs(*{needs})\ndef test_it(case):\n    {IN_EFFECT}\n"
        (tmp_path / "test_it.py").write_text(f"{HEAD}\ncase = case_fixture({case})\n{test}")

    return write


def test_a_sound_machine_has_no_problem_and_nothing_is_started(cli, offline, suite, tmp_path, monkeypatch):
    monkeypatch.setenv("TUNEGATE_MMLU_DIR", str(stand_in_mmlu.write(tmp_path / "mmlu")))
    suite("fakes.case(tasks=[Task('mmlu')])")
    result = cli("doctor", "-m", "cpu")
    assert (result.status, result.out.splitlines()[0], fakes.starts()) == (0, "No problem for fake.", [])


def test_each_missing_script_and_each_bad_build_is_named(cli, suite, tmp_path):
    git_in(tmp_path, "init", "-q", "-b", "main", "engine")
    git_in(tmp_path / "engine", "commit", "-qm", "first", "--allow-empty")
    git_in(tmp_path / "engine", "tag", "v1")
    builds = {
        "git:engine@v1 ./build.sh": "The build command ./build.sh was not found",
        "git:engine@v1 sh make.sh": "sh is given the script make.sh, which is not there",
        "git:engine@v2 true": "has no commit or tag v2",
        "git:engine@abcdef12 true": "has no commit or tag abcdef12",
        "git:engine@main true": "main is a branch",
        f"git:elsewhere@{'a' * 40} true": "Cannot read the repository elsewhere",
    }
    arms = [f"Arm('llamacpp', fakes.ENGINE, install={build!r})" for build in (*builds, "git:engine@v1 true")]
    arms.append("Arm('custom', 'm', command='python3 serve.py {server.port}')")
    arms.append("Arm('custom', 'm', command='python3 -m app.js test_it.py --page=a.js {server.port}')")
    suite(f"fakes.case(arms={{f'arm{{number}}': arm for number, arm in enumerate([{', '.join(arms)}])}})")
    result = cli("doctor", "-m", "cpu", "--json")
    assert result.status == 1
    problems = result.json()["problems"]
    expected = [*builds.values(), "python3 is given the script serve.py, which is not there"]
    assert [words for words in expected if not any(words in problem for problem in problems)] == []
    assert len(problems) == len(expected)


@pytest.mark.parametrize(("length", "words"), [(100, "fake.json is damaged"), (None, "fake.json is not comparable")])
def test_a_baseline_that_cannot_be_used_is_named(cli, suite, tmp_path, length, words):
    suite("fakes.case()")
    (tmp_path / "baselines/cpu").mkdir(parents=True)
    of_another_model = (fakes.ROOT / "tests/format1/baselines/cpu/llamacpp_slots.json").read_text()
    (tmp_path / "baselines/cpu/fake.json").write_text(of_another_model[:length])
    result = cli("doctor", "-m", "cpu")
    assert result.status == 1
    assert words in result.out


def test_a_marker_that_selects_nothing_is_no_clean_bill(cli, suite):
    suite("fakes.case()")
    result = cli("doctor", "-m", "h100")
    assert (result.status, "nothing was checked" in result.err) == (2, True)


def test_mig_and_tenants_are_named_together(cli, offline, suite, monkeypatch):
    monkeypatch.setenv("FAKE_GPUS", f"{H100}:mig,{H100}*")
    suite("fakes.case(hardware=Hardware('h100', gpus=2))")
    result = cli("doctor", "-m", "h100")
    assert (result.status, "GPU-0 is in MIG mode" in result.out, "GPU-1 is in use" in result.out) == (1, True, True)


@pytest.fixture
def cautions(tmp_path, monkeypatch):
    """Of an engine whose install is sound but for the changes."""

    def program(name, output):
        (tmp_path / name).write_text(f"#!/bin/sh\necho '{output}'\n")
        (tmp_path / name).chmod(0o755)

    def find(engine, driver=13, nvcc=13, compiler=True, **changes):
        packages = {"sglang": "1.0.1", "pip": "25", **KERNELS}
        contents = {"python": "py", "packages": packages, "torch_cuda": 13, "has_headers": True, "bundled_nvcc": ""}
        program("python3", json.dumps(contents | changes))
        program(engine, "")
        if compiler:
            program("c++", "")
        (tmp_path / "bin").mkdir()
        if nvcc:
            program("bin/nvcc", f"Cuda compilation tools, release {nvcc}.0")
        monkeypatch.setenv("PATH", str(tmp_path))
        monkeypatch.setenv("CUDA_HOME", str(tmp_path))
        monkeypatch.delenv("CXX", raising=False)
        arm = Arm(engine, "m", install=str(tmp_path), tunings=["gemma4-dense"] if engine == "sglang" else [])
        return install_cautions(arm, driver)

    return find


@pytest.mark.parametrize(("engine", "changes"), [("sglang", {}), ("vllm", {}), ("vllm", {"nvcc": None})])
def test_a_sound_install_gives_no_caution(cautions, engine, changes):
    assert cautions(engine, **changes) == []


@pytest.mark.parametrize(
    ("engine", "changes", "remedy"),
    [
        ("sglang", {"driver": 12}, "Upgrade the NVIDIA driver"),
        ("sglang", {"nvcc": 12}, "(CUDA 12), and its torch needs CUDA 13. Install that toolkit"),
        ("sglang", {"nvcc": None}, "Install the CUDA toolkit"),
        ("sglang", {"compiler": False}, "Install g++"),
        ("sglang", {"has_headers": False}, "python3-dev"),
        ("sglang", {"packages": {"sglang": "0.5.9"}}, "Install sglang==1.0.1"),
        ("sglang", {"packages": "not a list of them"}, "were not checked"),
        ("vllm", {"torch_cuda": 0}, "Install the engine's GPU build"),
        ("vllm", {"packages": {"pip": "25", "flashinfer-python": "0.6"}, "nvcc": None}, "download-kernels"),
        ("vllm", {"packages": KERNELS}, "ensurepip"),
    ],
)
def test_each_flaw_of_an_install_has_its_remedy(cautions, engine, changes, remedy):
    (caution,) = cautions(engine, **changes)
    assert remedy in caution


def test_a_models_folder_must_hold_all_of_its_weights(tmp_path):
    with pytest.raises(InputError, match="is empty"):
        models.check_model(str(tmp_path))
    index = {"weight_map": {"a": "1-of-2.safetensors", "b": "2-of-2.safetensors"}}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    (tmp_path / "1-of-2.safetensors").touch()
    assert models.lacks_weights(str(tmp_path))
    (tmp_path / "2-of-2.safetensors").touch()
    assert not models.lacks_weights(str(tmp_path))


def test_a_small_host_is_named_with_its_remedies(monkeypatch, tmp_path):
    monkeypatch.setattr(memory, "available", lambda: 4 * machine.GIB)
    monkeypatch.setattr("shutil.disk_usage", lambda folder: SimpleNamespace(free=64 * 2**20))
    monkeypatch.setattr(resource, "getrlimit", lambda limit: (1024, 1024))
    found = [
        *machine.memory_cautions(PAIR),
        *machine.limit_cautions(PAIR),
        *machine.disk_cautions(tmp_path, 60 * machine.GIB, "the weights", "HF_HOME"),
    ]
    for words in ("4.0 GiB of memory", "--ipc=host", "open files is 1024", "ulimit -u", "ulimit -v", "set HF_HOME"):
        assert sum(words in caution for caution in found) == 1
