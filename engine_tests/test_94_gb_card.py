from engine_tests.scaled.cards import MIB_OF_94_GB, run_scaled
from tunegate.report.results import result_of

SETTINGS_AND_LOGS = "left_alone or logged or kv_pool or nested_config"


def test_a_94_gb_card_gets_the_cap_and_keeps_its_own_fraction(tiny_models, tmp_path, monkeypatch):
    monkeypatch.delenv("TUNEGATE_INSTALL_VLLM")  # or it would be started once, for no claim
    options = ["-k", SETTINGS_AND_LOGS, "--tunegate-strict", "--tunegate-launches=1"]
    record = run_scaled(tmp_path, tiny_models, MIB_OF_94_GB, *options).record()
    assert (record.verdict, len(record.outcomes)) == ("pass", 7)
    (line,) = [line for claim in record.claims if claim.arm == "tuned" for line in result_of(claim).lines]
    assert "Capping chunked_prefill_size" in line
