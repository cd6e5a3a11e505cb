"""DeepSeek-V4 on vLLM: is the default multi-stream GEMM threshold near the best on every machine?"""

import json
from dataclasses import replace

from tunegate import Arm, Case, Cost, Hardware, Knob, Process, Workload

THRESHOLD = "VLLM_MULTI_STREAM_GEMM_TOKEN_THRESHOLD"
DEFAULT, OLD_DEFAULT = 1024, 4096
# 1% cannot be decided in 16 blocks at 1.5% noise. This can.
TOLERANCE = 0.04

BASE = Arm(
    "vllm",
    "deepseek-ai/DeepSeek-V4-Flash",
    "--trust-remote-code --kv-cache-dtype fp8 --block-size 256 --tokenizer-mode deepseek_v4 --enable-expert-parallel",
    # With several kinds of KV cache in one model, vLLM reports the smallest block among them.
    adjustable=["block_size"],
)
DEP4 = replace(BASE, args=[*BASE.args, "--data-parallel-size", "4"])

RENDEZVOUS = (
    "--data-parallel-size 8 --data-parallel-size-local 4 "
    "--data-parallel-address {head.host} --data-parallel-rpc-port {head.spare_port}"
)
DEP8 = replace(
    BASE,
    processes=[
        Process("head", args=RENDEZVOUS),
        Process("headless", node=1, args=f"{RENDEZVOUS} --headless --data-parallel-start-rank 4", serves=False),
    ],
)


def _load(ranks: int) -> dict[str, Workload]:
    # The publication gives the lengths only. 64 streams a rank keeps decode steps under every swept value.
    streams = 64 * ranks
    return {"long": Workload(input_len=8000, output_len=1000, num_prompts=2 * streams, max_concurrency=streams)}


def swept(name: str, hardware: Hardware, arm: Arm, others: list[int], costs: list[Cost]) -> Case:
    values = {"control": OLD_DEFAULT, "tuned": DEFAULT, **{f"at_{value}": value for value in others}}
    return Case(
        name,
        hardware=hardware,
        arms={key: arm if key == "tuned" else replace(arm, env={THRESHOLD: str(n)}) for key, n in values.items()},
        workloads=_load(hardware.gpus * hardware.nodes),
        knob=Knob(THRESHOLD, {key: str(value) for key, value in values.items()}, "long"),
        costs=costs,
        tolerance=TOLERANCE,
        latency_tolerance=0.08,
        ready_timeout=3600,
        launch_minutes=12,
    )


GB300 = swept("deepseek_v4_dep4", Hardware("gb300", gpus=4), DEP4, [256, 512, 2048], [])
GB200 = swept(
    "deepseek_v4_dep8",
    Hardware("gb200", gpus=4, nodes=2),
    DEP8,
    [128, 256, 512, 2048],
    [Cost("long", "output_throughput", 0.0117, "quoted: 4096 wins on GB200; 1024 has the best worst case")],
)


def _side(role: str, node: int, kv_role: str, *args: str) -> Process:
    transfer = ["--kv-transfer-config", json.dumps({"kv_connector": "NixlConnector", "kv_role": kv_role})]
    channel = {"VLLM_NIXL_SIDE_CHANNEL_HOST": f"{{{role}.host}}", "VLLM_NIXL_SIDE_CHANNEL_PORT": "5600"}
    return Process(role, node=node, args=[*transfer, *args], env=channel)


ROUTER = Process(
    "router",
    command="vllm-router --host 127.0.0.1 --port {router.port} --vllm-pd-disaggregation "
    "--prefill {prefill.url} --decode {decode.url} --intra-node-data-parallel-size 4 "
    "--prometheus-host 127.0.0.1 --prometheus-port {router.spare_port}",
)
# With several API servers, vLLM counts each step in parts, and the share under the threshold is not measured.
DECODE = _side("decode", 0, "kv_consumer", "--api-server-count", "1")
PREFILL = _side("prefill", 1, "kv_producer")
DISAGGREGATED = Case(
    "deepseek_v4_disaggregated",
    hardware=Hardware("gb200", gpus=4, nodes=2),
    arms={"tuned": replace(DEP4, processes=[ROUTER, DECODE, PREFILL])},
    workloads=_load(4),
    ready_timeout=3600,
    launch_minutes=12,
)
