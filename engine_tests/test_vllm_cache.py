"""The hit rate that `tunegate bench` reports, beside real vLLM's own counters."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

from cases.llamacpp import MODEL
from tunegate.engines.models import download
from tunegate.hosts.processes import free_ports

ON_CPU = ["--max-model-len=2048", "--dtype=float32", "--enforce-eager", "--enable-prompt-tokens-details"]
TRACE = [
    {"timestamp": 0, "input_length": 600, "output_length": 2, "hash_ids": [0, 1]},
    {"timestamp": 10, "input_length": 540, "output_length": 2, "hash_ids": [0, 2]},
    {"timestamp": 20, "input_length": 100, "output_length": 2, "hash_ids": [3]},
]


@pytest.fixture(scope="module")
def vllm():
    (port,) = free_ports(1)
    program = Path(os.environ["TUNEGATE_INSTALL_VLLM"], "bin/vllm")
    command = [program, "serve", download(MODEL), "--host=127.0.0.1", f"--port={port}", *ON_CPU]
    env = os.environ | {"VLLM_CPU_KVCACHE_SPACE": "1", "VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1"}
    client = httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60)
    with client, subprocess.Popen(command, env=env, start_new_session=True) as server:
        try:
            wait_until_ready(client, server)
            yield client
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)


def wait_until_ready(client, server):
    deadline = time.monotonic() + 600
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            if client.get("/health").is_success:
                return
        time.sleep(1)
    pytest.fail("vLLM did not start.")


def counters(client):
    text = client.get("/metrics").text
    return [
        float(re.search(rf"^vllm:prefix_cache_{name}_total\S* (\S+)", text, re.M)[1]) for name in ("hits", "queries")
    ]


def bench(client, load, folder):
    (folder / "trace.jsonl").write_text("\n".join(map(json.dumps, TRACE)))
    command = [sys.executable, "-m", "tunegate", "bench", f"--url={client.base_url}", *load.split(), "--json"]
    return json.loads(subprocess.run(command, cwd=folder, stdout=subprocess.PIPE).stdout)


@pytest.mark.parametrize(
    "load",
    [
        "--prefix-len=256 --prefix-groups=2 --input-len=32 --output-len=2 --num-prompts=6",
        "--turns=4 --input-len=128 --output-len=4 --num-prompts=4",
        "--trace=trace.jsonl",
    ],
    ids=["prefixes", "conversation", "trace"],
)
def test_the_hit_rate_is_the_engines_own(vllm, load, tmp_path):
    before = counters(vllm)
    result = bench(vllm, f"{load} --max-concurrency=1", tmp_path)
    hits, queries = (after - earlier for after, earlier in zip(counters(vllm), before, strict=True))
    print(f"vLLM: {hits:.0f} of {queries:.0f}. Ours:", {key: result[key] for key in result if "hit_rate" in key})
    assert (result["problems"], result["warnings"]) == ([], [])
    assert result["total_input_tokens"] == queries
    assert result["prefix_hit_rate"] == pytest.approx(hits / queries)
    assert 0.3 < result["prefix_hit_rate"] <= result["allowed_prefix_hit_rate"] + 0.02


def test_a_run_that_an_earlier_one_has_warmed_is_invalid(vllm, tmp_path):
    load = "--prefix-len=256 --input-len=8 --output-len=2 --num-prompts=2 --max-concurrency=1 --seed=7"
    first, second = (bench(vllm, load, tmp_path) for _ in range(2))
    assert (first["valid"], second["valid"]) == (True, False)
    assert "hit the prefix cache" in second["problems"][0]
