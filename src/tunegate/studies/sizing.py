"""First workloads for a model on some hardware: short enough to repeat, and heavy enough to fill it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tunegate.engines.arguments import flags
from tunegate.model.cases import Arm, Hardware

_GPU_GB = {
    **{"t4": 16, "l4": 24, "a10": 24, "l40": 48, "l40s": 48, "a100": 80, "h100": 80, "h200": 141},
    **{"b200": 180, "gb200": 186, "mi300x": 192, "b300": 288, "gb300": 288},
}
_UNKNOWN_GPU_GB = 24
_USABLE_SHARE = 0.8
_CONTEXT_FLAGS = ("--max-model-len", "--context-length", "--ctx-size", "-c")
_BYTES_PER_NUMBER = 2


@dataclass(frozen=True)
class Sizing:
    workloads: dict[str, dict[str, int]]  # the fields of each
    reasons: list[str]


@dataclass(frozen=True)
class _Model:
    parameters: float
    kv_bytes_per_token: float


def sized(arm: Arm, hardware: Hardware, config: Mapping[str, Any]) -> Sizing:
    """`config` is the model's config.json, and may be empty."""
    model, context = _model_in(config), _context(arm, config)
    if model:
        reasons = [f"The model has about {model.parameters / 1e9:.2g} billion parameters."]
    else:
        reasons = ["The model's config.json could not be read, so its size is a guess."]
    if hardware.gpus:
        workloads, reason = _on_gpus(hardware, model, context)
    else:
        workloads, reason = _on_a_cpu(model, context)
    return Sizing(workloads, [*reasons, reason])


def _on_a_cpu(model: _Model | None, context: int) -> tuple[dict[str, dict[str, int]], str]:
    is_small = model is None or model.parameters < 5e8
    read, written = (160, 32) if is_small else (64, 8)
    requests = {"num_prompts": 1, "warmup": 1}
    workloads = {
        "prefill": {"input_len": min(read, context // 2), "output_len": 4, **requests},
        "decode": {"input_len": 8, "output_len": min(written, context // 2), **requests},
    }
    return workloads, "On a CPU, short requests keep each launch to seconds."


def _on_gpus(hardware: Hardware, model: _Model | None, context: int) -> tuple[dict[str, dict[str, int]], str]:
    gigabytes = hardware.gpus * _GPU_GB.get(hardware.name.lower(), _UNKNOWN_GPU_GB)
    reason = f"The GPUs are taken to have {gigabytes} GB together"
    if model is None:
        pool = 2000.0 * gigabytes
    else:
        pool = (_USABLE_SHARE * gigabytes * 1e9 - _BYTES_PER_NUMBER * model.parameters) / model.kv_bytes_per_token
    if pool > 0:
        reason += f", with room for about {pool / 1000:,.0f} thousand tokens of KV cache."
    else:
        reason += ", which is too little for its weights at 16 bits. It needs more --gpus, unless it is quantised."
    workloads = {}
    for name, (read, written) in {"prefill": (4096, 64), "decode": (256, 512)}.items():
        scale = min(1, 0.9 * context / (read + written))
        read, written = max(1, int(scale * read)), max(2, int(scale * written))
        streams = _power_of_two(min(128, max(4, pool / (read + written))))
        workloads[name] = {
            "input_len": read,
            "output_len": written,
            "num_prompts": 4 * streams,
            "max_concurrency": streams,
        }
    return workloads, reason


def _power_of_two(at_most: float) -> int:
    return 1 << (int(at_most).bit_length() - 1)


def _context(arm: Arm, config: Mapping[str, Any]) -> int:
    given = flags([*arm.command, *arm.args])
    limits = [str(given.get(flag)) for flag in _CONTEXT_FLAGS] + [str(config.get("max_position_embeddings"))]
    return min((int(limit) for limit in limits if limit.isdecimal() and int(limit) > 1), default=8192)


def _model_in(config: Mapping[str, Any]) -> _Model | None:
    """As a plain transformer. Sliding windows and compressed attention only leave more room."""
    try:
        layers, width, heads = (int(config[n]) for n in ("num_hidden_layers", "hidden_size", "num_attention_heads"))
        head_width = config.get("head_dim") or width / heads
        keys = config.get("num_key_value_heads") or heads
        experts = config.get("num_local_experts") or config.get("n_routed_experts") or config.get("num_experts") or 1
        feed_forward = 3 * width * experts * (config.get("moe_intermediate_size") or config["intermediate_size"])
        attention = 2 * width * head_width * (heads + keys)
        parameters = layers * (attention + feed_forward) + config["vocab_size"] * width
    except (KeyError, TypeError, ValueError, ZeroDivisionError):
        return None
    return _Model(parameters, 2 * layers * keys * head_width * _BYTES_PER_NUMBER)
