"""Detection, leases and monitoring on the real NVML. They need one idle GPU, and no engine or network."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.fakes import eventually
from tunegate import Hardware
from tunegate.errors import InvalidError, UnavailableError
from tunegate.hosts import gpus, leases

ONE_GPU = Hardware("gpu", gpus=1)
HERE = Path(__file__).parent


class WouldWaitError(Exception):
    pass


def lease_now():
    def waiting():
        raise WouldWaitError

    (lease,) = leases.lease(ONE_GPU, [], waiting)
    return lease


def state():
    (gpu,) = gpus.visible()
    return gpu


def is_unlocked(gpu):
    if (lock := leases.try_lock(gpu.uuid)) is not None:
        os.close(lock)
    return lock is not None


@pytest.fixture
def gpu(monkeypatch):
    """An idle GPU, made the only visible one. The machine's own locks apply, so no real run is disturbed."""
    monkeypatch.setenv("TUNEGATE_LAUNCHER", "local")
    try:
        leases.survey(ONE_GPU)
    except UnavailableError as error:
        if not leases.gpus_in_reach(ONE_GPU):
            pytest.skip(str(error))
        raise  # a GPU that is there and cannot be used is a finding
    lease = lease_now()
    lease.release()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", lease.gpus[0].uuid)
    yield lease.gpus[0]
    assert eventually(lambda: not state().used_by, 30), state()


@contextmanager
def tenant():
    with subprocess.Popen([sys.executable, HERE / "tenant.py"], stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "holding\n"
            yield
        finally:
            process.kill()


def test_detection_agrees_with_nvidia_smi(gpu):
    query = ["nvidia-smi", f"--id={gpu.uuid}", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    assert subprocess.check_output(query, text=True).strip() == f"{gpu.name}, {gpu.driver}"
    assert (gpu.used_by, gpu.defect) == ("", "")
    assert gpu.cuda >= 11


def test_another_family_and_too_many_are_refused_with_what_is_there(gpu):
    for hardware in (Hardware("nosuch", gpus=1), Hardware("gpu", gpus=2)):
        with pytest.raises(UnavailableError, match=f"shows {gpu.name}"):
            leases.survey(hardware)


def test_a_lease_is_exclusive_until_it_is_released(gpu):
    lease = lease_now()
    try:
        lease.check_idle()
        with pytest.raises(WouldWaitError):
            lease_now()
    finally:
        lease.release()
    assert is_unlocked(gpu)


def test_a_busy_gpu_is_refused(gpu):
    with tenant(), pytest.raises(UnavailableError, match=f"{gpu.uuid} is in use by"):
        lease_now()


def test_a_tenant_that_comes_after_the_lease_is_noticed(gpu):
    lease = lease_now()
    try:
        with tenant(), pytest.raises(InvalidError, match=f"{gpu.uuid} is in use by"):
            lease.check_idle()
    finally:
        lease.release()


def test_monitoring_sees_clocks_and_memory(gpu):
    with tenant():
        (summary,) = gpus.summarise([sample for _ in range(5) for sample in gpus.sample([gpu.uuid])])
    assert summary["refused"] == []
    assert summary["peak_memory_mib"] >= 3 * 1024
    assert 100 < summary["min_sm_clock_mhz"] <= summary["max_sm_clock_mhz"] < 5000
    assert summary["min_memory_clock_mhz"] > 100


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_kill_frees_the_gpu_and_its_lease(gpu, tmp_path, number):
    log = tmp_path / "tenant.log"
    with subprocess.Popen([sys.executable, HERE / "holder.py", log]) as holder:
        try:
            assert eventually(lambda: log.exists() and log.read_text(), 30) == "holding\n"
            assert state().used_by
            assert not is_unlocked(gpu)
        finally:
            holder.send_signal(number)
    assert eventually(lambda: is_unlocked(gpu) and not state().used_by, 30), state()
