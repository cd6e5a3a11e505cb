"""`tunegate ab` through `transformers serve`, on a GPU if there is one, and otherwise on the CPU. No network is used.

ENGINE_PYTHON names a Python that has the engine. By default it is the one that runs these tests.
"""

import json
import os
import shlex
import subprocess
import sys
import time
import tomllib
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path

import pytest

from tunegate import Hardware
from tunegate.hosts import leases
from tunegate.store.runs import Run

HERE = Path(__file__).parent
ENGINE_PYTHON = os.environ.get("ENGINE_PYTHON") or sys.executable
# Every launch costs seconds of imports, so a few blocks must do. The slow arm's TTFT is several times as long.
TOLERANCES = ("--tolerance=0.4", "--latency-tolerance=0.8")
PROMPTS, OUTPUT_LEN = 5, 32


@dataclass(frozen=True)
class Sizes:
    hardware: str
    device: str
    layers: int
    heads: int
    dtype: str
    input_len: int
    seconds: int  # for the model and both runs


# A GPU waits for Python unless the prompt is long. Eager attention then needs about 6 GiB.
ON_A_GPU = Sizes("gpu", "cuda:0", layers=16, heads=32, dtype="bfloat16", input_len=4096, seconds=410)
ON_A_CPU = Sizes("cpu", "cpu", layers=2, heads=16, dtype="float32", input_len=1024, seconds=1800)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("verdict")


@pytest.fixture(scope="module", autouse=True)
def _environment(folder):
    """The machine's own locks apply, so no real run is disturbed."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TUNEGATE_LAUNCHER", "local")
        patch.setenv("TUNEGATE_RUNS", str(folder / "runs"))
        patch.delenv("TUNEGATE_INSTALL_CUSTOM", raising=False)
        patch.setenv("HF_HOME", str(folder / "hub"))
        patch.setenv("HF_HUB_OFFLINE", "1")
        patch.setenv("HF_HUB_DISABLE_UPDATE_CHECK", "1")
        patch.setenv("OMP_NUM_THREADS", "1")
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
        if not entry_points(group="tunegate.engines"):
            # The machine's own PyTorch may be read-only and have no bytecode. Each launch would compile it again.
            patch.setenv("PYTHONPYCACHEPREFIX", str(folder / "bytecode"))
            patch.setenv("PYTHONPATH", str(declare_engines(folder / "site")), prepend=os.pathsep)
        yield


def declare_engines(site):
    """Without a network tunegate runs from its source, and its engines are found by the entry points of an install."""
    project = tomllib.loads((HERE.parent / "pyproject.toml").read_text())["project"]
    lines = [f"{name} = {place}" for name, place in project["entry-points"]["tunegate.engines"].items()]
    metadata = site / "tunegate-0.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: tunegate\nVersion: 0\n")
    (metadata / "entry_points.txt").write_text("\n".join(["[tunegate.engines]", *lines]))
    return site


@pytest.fixture(scope="module")
def gpus():
    return leases.gpus_in_reach(Hardware("gpu", gpus=1))


@pytest.fixture(scope="module")
def sizes(gpus):
    return ON_A_GPU if gpus else ON_A_CPU


@pytest.fixture(scope="module")
def deadline(sizes):
    return time.monotonic() + sizes.seconds


@pytest.fixture(scope="module")
def model(folder, sizes):
    shape = [str(sizes.layers), str(sizes.heads), sizes.dtype, sizes.device]
    command = [ENGINE_PYTHON, HERE / "make_model.py", folder / "model", *shape]
    made = subprocess.run(command, capture_output=True, text=True)
    if made.returncode:
        pytest.fail(f"{ENGINE_PYTHON} cannot run the engine. See CONTRIBUTING.md.\n{made.stderr}", pytrace=False)
    return str(folder / "model")


@pytest.fixture
def ab(folder, sizes, deadline, model, gpus):
    """Runs the command with these arguments for its arms, and checks that it measured what it was asked to."""
    serve = [ENGINE_PYTHON, "-m", "transformers.cli.transformers", "serve", model, "--device", sizes.device]
    command = [sys.executable, "-m", "tunegate", "ab", "--hardware", sizes.hardware, "--model", model]
    command += ["--command", shlex.join([*serve, "--host", "127.0.0.1", "--port", "{server.port}"]), "--text-prompts"]
    command += [f"--input-len={sizes.input_len}", f"--output-len={OUTPUT_LEN}", f"--num-prompts={PROMPTS}"]
    command += ["--max-concurrency=1", *TOLERANCES, f"--budget={max(1, deadline - time.monotonic()):.0f}s", "--json"]
    if not gpus:
        command.append("--rig=turns")  # as on a GPU

    def run(*arms):
        done = subprocess.run([*command, *arms], cwd=folder, stdout=subprocess.PIPE, text=True)
        print(done.stdout)
        assert done.returncode in (0, 1), "ab reached no verdict: see its output"
        result = json.loads(done.stdout)
        case = Run(folder / result["run"]).case("ab")
        check_work(case.launches(), sizes)
        if gpus:
            check_gpu_use(case, gpus)
        return done.returncode, result

    return run


def check_work(launches, sizes):
    assert len(launches) >= 4
    for launch in launches:
        metrics = launch.measurements["load"].metrics
        assert metrics["completed"] == PROMPTS
        assert metrics["total_input_tokens"] == PROMPTS * sizes.input_len
        assert metrics["total_output_tokens"] == PROMPTS * OUTPUT_LEN


def check_gpu_use(case, gpus):
    for launch in case.launches():
        metrics = launch.measurements["load"].metrics
        if "joules_per_token" in metrics:
            assert 10 < metrics["joules_per_token"] * metrics["output_throughput"] < 2000, "watts"
    record = case.record()
    (gpu,) = [gpu for gpu in gpus if gpu.uuid in record.gpu_uuids]
    assert record.identity.device == gpu.name
    for launch in case.launches():
        assert launch.rig == "turns"
        assert launch.commands[0].env["CUDA_VISIBLE_DEVICES"] == gpu.uuid
        assert launch.measurements["load"].metrics["peak_gpu_memory_mib"] > gpu.memory_used_mib
    lock = leases.try_lock(gpu.uuid)
    assert lock is not None, "the GPU is still leased"
    os.close(lock)


def test_a_slow_attention_kernel_fails(ab):
    status, result = ab("--tuned=--attn-implementation eager")
    (ttft,) = [claim for claim in result["claims"] if claim["metric"] == "median_ttft_ms"]
    assert ttft["verdict"] == "fail"
    assert ttft["ratio"] > 1.5
    assert result["verdict"] == "fail"
    assert status == 1


def test_the_same_settings_pass(ab):
    # The default, spelled out. Unlike --same, this launches only until there is a verdict.
    status, result = ab("--tuned=--attn-implementation sdpa")
    assert result["verdict"] == "pass"
    assert status == 0
