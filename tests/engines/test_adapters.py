import runpy
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from prometheus_client.samples import Sample

from tunegate import Arm, TunegateError
from tunegate.builds.cache import make_once
from tunegate.engines import engine_named
from tunegate.engines.tunings import sglang_plugins

PLUGIN = runpy.run_path(str(sglang_plugins()["gemma4-dense"]))
DENSE = {"explicit": False, "architecture": "Gemma4ForConditionalGeneration", "experts": None}


@pytest.mark.parametrize(
    ("setting", "value", "change", "expected"),
    [
        ("chunked_prefill_size", 8192, {}, 4096),
        ("chunked_prefill_size", 16384, {}, 16384),
        ("chunked_prefill_size", 8192, {"explicit": True}, 8192),
        ("chunked_prefill_size", 8192, {"experts": 128}, 8192),
        ("mem_fraction_static", 0.778, {}, 0.88),
        ("mem_fraction_static", 0.9, {}, 0.9),
        ("mem_fraction_static", 0.778, {"explicit": True}, 0.778),
        ("mem_fraction_static", 0.778, {"architecture": "LlamaForCausalLM"}, 0.778),
    ],
)
def test_the_tuning_contract(setting, value, change, expected):
    assert PLUGIN["tuned_value"](setting, value, **DENSE | change) == expected


def test_the_plugin_does_nothing_unless_asked_and_then_needs_the_hooks(monkeypatch):
    assert PLUGIN["register"]() is None
    monkeypatch.setenv("TUNEGATE_TUNINGS", "gemma4-dense")
    with pytest.raises(SystemExit, match="lacks the resolution hooks"):
        PLUGIN["register"]()


def test_an_sglang_that_ignores_the_plugin_is_noticed(tmp_path):
    (tmp_path / "log").write_text("The server is fired up and ready to roll!\n")
    (problem,) = engine_named("sglang").log_problems(Arm("sglang", "m", tunings=["gemma4-dense"]), tmp_path / "log")
    assert "did not run tunegate's plugin" in problem


@pytest.mark.parametrize(
    ("engine", "busy"), [("sglang", httpx.Response(400)), ("vllm", httpx.Response(200, json={"success": False}))]
)
def test_a_refused_flush_is_tried_again(engine, busy):
    replies = [httpx.Response(200, json={"success": True}), busy]
    with httpx.Client(base_url="http://127.0.0.1", transport=httpx.MockTransport(lambda _: replies.pop())) as client:
        engine_named(engine).flush(client)
    assert replies == []


def test_the_share_of_steps_under_the_threshold_comes_from_the_installed_tunings():
    def scrape(under, steps):
        name = "vllm:iteration_tokens_total"
        return [Sample(f"{name}_bucket", {"le": "1024.0"}, under), Sample(f"{name}_count", {}, steps)]

    def share(servers):
        settings = {"VLLM_MULTI_STREAM_GEMM_TOKEN_THRESHOLD": 1024, "api_server_count": servers}
        return engine_named("vllm").load_metrics([scrape(5, 10), scrape(35, 50)], settings).get("steps_under_threshold")

    # Each of several API servers sees only its own part of a step.
    assert (share(1), share(4), share(None)) == (0.75, None, None)


def test_sglangs_acceptance_length_is_that_of_this_load_alone():
    def scrape(tokens, steps):
        counts = {"generation_tokens_total": tokens, "spec_verify_calls_total": steps, "spec_accept_length": 1.1}
        return [Sample(f"sglang:{name}", {}, value) for name, value in counts.items()]

    sglang = engine_named("sglang")
    assert sglang.load_metrics([scrape(110, 100), scrape(410, 200)], {})["accept_length"] == 3
    assert "accept_length" not in sglang.load_metrics([scrape(110, 0), scrape(410, 0)], {})


def test_a_set_up_is_whole_or_absent_and_made_once(tmp_path):
    folder, made = tmp_path / "engine", []

    def interrupted(draft):
        draft.mkdir()
        (draft / "half").touch()
        raise OSError("no space left")

    with pytest.raises(TunegateError, match="no space left"):
        make_once(folder, interrupted)
    assert not folder.exists()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: make_once(folder, lambda draft: made.append(draft.mkdir())), range(4)))
    assert (len(made), list(folder.iterdir())) == (1, [])
