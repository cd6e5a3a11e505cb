import importlib.util

import pytest

from tests.support.fakes import ROOT
from tests.support.sessions import H100
from tunegate import Hardware
from tunegate.errors import InvalidError, UnavailableError
from tunegate.hosts import gpus, leases

ONE_GPU = Hardware("gpu", gpus=1)


@pytest.fixture
def nvml(monkeypatch):
    spec = importlib.util.spec_from_file_location("fake_pynvml", ROOT / "tests/support/fake_nvml/pynvml.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    monkeypatch.setattr(gpus, "pynvml", module)
    monkeypatch.setattr(gpus, "_UTILISATION_PAUSE", 0)
    monkeypatch.setattr(leases, "_SETTLE_SECONDS", 0)
    monkeypatch.setenv("FAKE_GPUS", H100)
    return module


def take(hardware=ONE_GPU):
    (lease,) = leases.lease(hardware, [], lambda: pytest.fail("it waited"))
    lease.release()
    return lease


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        (f"{H100}*", "in use by process 4242"),
        (f"{H100}:holds", "a process that holds 32768 MiB, and is not listed here"),
        (f"{H100}:computes", "a process that keeps it 90% busy"),
        (f"{H100}:mig", "in MIG mode. Turn that off"),
        (f"{H100}:refuses", r"NVML refused to report its processes \(Insufficient Permissions\), its memory"),
        ("NVIDIA GB200*", "in use by process 4242"),
        ("NVIDIA GB300:computes", "a process that keeps it 90% busy"),
    ],
)
def test_a_gpu_that_is_not_shown_to_be_idle_is_refused_before_and_after_its_lease(nvml, monkeypatch, name, reason):
    lease = take()
    monkeypatch.setenv("FAKE_GPUS", name)
    for attempt, error in ((take, UnavailableError), (lease.check_idle, InvalidError)):
        with pytest.raises(error, match=reason):
            attempt()


@pytest.mark.parametrize("name", ["NVIDIA GB200:holds", "NVIDIA GB300:holds"])
def test_page_cache_in_the_memory_of_a_grace_system_is_no_tenant(nvml, monkeypatch, name):
    monkeypatch.setenv("FAKE_GPUS", name)
    (gpu,) = take().gpus
    assert gpu.holds_page_cache


def test_a_leased_gpu_that_the_engine_leaves_empty_is_no_device_of_it():
    full, empty = gpus.Sample(uuid="a", memory_used_mib=70_000), gpus.Sample(uuid="b", memory_used_mib=500)
    assert gpus.at_work([full, empty, full]) == ["a"]
    assert gpus.at_work([empty]) == ["b"]


def test_unusable_gpus_leave_the_others_usable(nvml, monkeypatch):
    monkeypatch.setenv("FAKE_GPUS", f"{H100}:mig,{H100}:holds,{H100},{H100}:refuses,{H100}")
    assert [gpu.uuid for gpu in take(Hardware("h100", gpus=2)).gpus] == ["GPU-2", "GPU-4"]


def test_the_owner_can_vouch_for_a_gpu_that_nvml_says_nothing_of(nvml, monkeypatch):
    monkeypatch.setenv("FAKE_GPUS", f"{H100}:refuses")
    monkeypatch.setenv("TUNEGATE_ASSUME_IDLE", "1")
    assert take().gpus[0].refused


def test_throttling_is_read_under_its_new_name_and_its_old_one(nvml):
    def absent(gpu):
        raise nvml.NVMLError(nvml.NVML_ERROR_NOT_SUPPORTED)

    assert gpus.sample(["GPU-0"])[0].throttling == ["power cap"]
    nvml.nvmlDeviceGetCurrentClocksEventReasons = absent
    assert gpus.sample(["GPU-0"])[0].refused == ["throttling (Not Supported)"]
    nvml.nvmlDeviceGetCurrentClocksThrottleReasons = lambda gpu: 0x20
    assert gpus.sample(["GPU-0"])[0].throttling == ["thermal"]


def test_a_refused_sample_is_reported_and_not_read_as_zero(nvml, monkeypatch):
    monkeypatch.setenv("FAKE_GPUS", f"{H100}:refuses")
    (summary,) = gpus.summarise(gpus.sample(["GPU-0"]))
    assert (summary["peak_memory_mib"], summary["min_sm_clock_mhz"], len(summary["refused"])) == (None, None, 5)
