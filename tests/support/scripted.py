"""A simulated rig whose every measurement a test gives."""

from tests.support.simulation import SimulatedRig
from tunegate.model.records import Measurement


def load(speed=100.0, read=800.0, wrote=64.0, requests=10, **more):
    """The metrics of one launch. `speed` is in output tokens a second."""
    return {
        "completed": requests,
        "total_input_tokens": read * requests,
        "total_output_tokens": wrote * requests,
        "std_input_len": 0,
        "std_output_len": 0,
        "output_throughput": speed,
        "request_throughput": speed / wrote,
        "total_token_throughput": speed * (read + wrote) / wrote,
        "median_ttft_ms": 5000.5 / speed,
        "median_tpot_ms": 1000.5 / speed,
        "mean_e2el_ms": 60_000.5 / speed,
        **more,
    }


def play(monkeypatch, script):
    """`script` takes an arm and the index of its launch, and gives metrics, or a problem as text."""

    def measure(rig, arm, index, slot):
        given = script(arm, index)
        if isinstance(given, str):
            return {"load": Measurement(metrics={}, problems=[given])}
        return {"load": Measurement(metrics=given)}

    monkeypatch.setattr(SimulatedRig, "measure", measure)
