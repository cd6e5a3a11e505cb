import pytest

from tests.support.scripted import load


@pytest.mark.parametrize(
    ("metric", "verdict"),
    [
        ("p99_ttft_ms", "pass"),
        ("peak_host_memory_mib", "fail"),
        ("peak_gpu_memory_mib", "fail"),
        ("startup_seconds", "fail"),
    ],
)
def test_the_latency_tolerance_excuses_only_latencies(scripted, metric, verdict):
    def script(arm, index):
        return load(**{metric: 1300.5 if arm == "tuned" else 1000.5})

    found = scripted(script, "ab", "--tuned=-np 2", f"--metric={metric}", "--latency-tolerance=0.5", "--json").json()
    assert found["verdict"] == verdict
