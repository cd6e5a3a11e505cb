"""The standard workloads for a model on some hardware: short enough to repeat, and heavy enough to fill it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tunegate.engines import engine_named, models
from tunegate.engines.arguments import flags
from tunegate.model.cases import Arm, Hardware
from tunegate.system import site

_GPU_GB = {
    **{"t4": 16, "l4": 24, "a10": 24, "l40": 48, "l40s": 48, "a100": 80, "h100": 80, "h200": 141},
    **{"b200": 180, "gb200": 186, "mi300x": 192, "b300": 288, "gb300": 288},
}
_UNKNOWN_GPU_GB = 24
_USABLE_SHARE = 0.8
_CONTEXT_FLAGS = ("--max-model-len", "--context-length")
_SHARED_CONTEXT_FLAGS, _SLOT_FLAGS = ("--ctx-size", "-c"), ("--parallel", "-np")
_USUAL_CONTEXT = 16384
_CHUNK_FLAGS = ("--chunked-prefill-size", "--max-num-batched-tokens", "--ubatch-size", "-ub")
# Where no flag says: llama.cpp's own, and that of SGLang and vLLM on an H100.
_CPU_CHUNK, _GPU_CHUNK = 512, 8192
_LARGEST_CHUNK = 2**16  # a larger one only turns chunking off
_TEMPLATE_TOKENS = 20
_NATURAL_TOKENS = 9000  # the built-in text has more
_BYTES_PER_NUMBER = 2


Fields = dict[str, Any]  # of a Workload


@dataclass(frozen=True)
class Sizing:
    workloads: dict[str, Fields]
    reasons: list[str]


@dataclass(frozen=True)
class _Model:
    parameters: float
    kv_bytes_per_token: float


def sized(arms: Sequence[Arm], hardware: Hardware) -> Sizing:
    """The standard set: batched decoding, a prompt of several chunks, a conversation, and sampled requests."""
    config = models.config_of(site.model(arms[0].model)) if "/" in arms[0].model else {}
    model, context = _model_in(config), min(_context(arm, config) for arm in arms)
    if model:
        reasons = [f"The model has about {model.parameters / 1e9:.2g} billion parameters."]
    else:
        reasons = ["The model's config.json could not be read, so its size is a guess."]
    chunk = max(_chunk(arm, hardware) for arm in arms)
    long = chunk + chunk // 16
    if hardware.gpus:
        workloads, reason = _on_gpus(hardware, model, context, long)
    else:
        workloads, reason = _on_a_cpu(long), "On a CPU, short requests keep each launch to seconds."
    reasons.append(reason)
    for fields in workloads.values():
        _fit(fields, context)
    if workloads["long"]["input_len"] <= chunk:
        reasons.append(f"The context of {context} tokens leaves no room for a prompt longer than a chunk of {chunk}.")
    workloads["sampled"]["extra_body"] = {"temperature": 0.8, "top_p": 0.95}
    if all(engine_named(arm.engine).has_tokeniser and not arm.url for arm in arms):
        for name in ("batch", "long", "sampled"):
            if workloads[name]["input_len"] <= _NATURAL_TOKENS:
                workloads[name]["prompt_kind"] = "natural"
    return Sizing(workloads, reasons)


def _on_a_cpu(long: int) -> dict[str, Fields]:
    return {
        # One wave of short prompts. Later waves would race for each step, and that is most of the noise.
        "batch": {"input_len": 4, "output_len": 20, "num_prompts": 3, "warmup": 1},
        "long": {"input_len": long, "output_len": 8, "num_prompts": 1, "warmup": 0},
        "chat": {"input_len": 64, "output_len": 4, "num_prompts": 3, "turns": 3, "warmup": 0},
        "sampled": {"input_len": 8, "output_len": 12, "num_prompts": 2, "max_concurrency": 1, "warmup": 0},
    }


def _on_gpus(hardware: Hardware, model: _Model | None, context: int, long: int) -> tuple[dict[str, Fields], str]:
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
    workloads: dict[str, Fields] = {
        "batch": {"input_len": 256, "output_len": 512},
        "long": {"input_len": long, "output_len": 64},
        "chat": {"input_len": 512, "output_len": 64, "turns": 4},
        "sampled": {"input_len": 256, "output_len": 128},
    }
    for fields in workloads.values():
        streams = _not_a_power_of_two(min(128, max(4, pool / min(context, _tokens_held(fields)))))
        fields |= {"num_prompts": 4 * streams, "max_concurrency": streams}
    return workloads, reason


def _tokens_held(fields: Fields) -> int:
    """By the end of a request. A chat's words and its template take more tokens than were asked for."""
    if "turns" in fields:
        return int(fields["turns"] * (1.1 * fields["input_len"] + fields["output_len"] + _TEMPLATE_TOKENS))
    return int(fields["input_len"] + fields["output_len"])


def _fit(fields: Fields, context: int) -> None:
    scale = min(1, 0.9 * context / _tokens_held(fields))
    fields["input_len"] = max(1, int(scale * fields["input_len"]))
    fields["output_len"] = max(2, int(scale * fields["output_len"]))


def _chunk(arm: Arm, hardware: Hardware) -> int:
    given = [size for size in _numbers(arm, _CHUNK_FLAGS) if size <= _LARGEST_CHUNK]
    return max(given, default=_GPU_CHUNK if hardware.gpus else _CPU_CHUNK)


def _numbers(arm: Arm, names: Sequence[str]) -> list[int]:
    """The values above 1 that the arm gives to any of these flags."""
    given = flags([*arm.command, *arm.args])
    return [int(text) for name in names if (text := str(given.get(name))).isdecimal() and int(text) > 1]


def _not_a_power_of_two(at_most: float) -> int:
    """Engines pad such a batch to the size of a captured graph, and that is one more path that can break."""
    return (1 << (int(at_most).bit_length() - 1)) - 1


def _context(arm: Arm, config: Mapping[str, Any]) -> int:
    """Of one request."""
    limits = _numbers(arm, _CONTEXT_FLAGS)
    # llama.cpp divides its context among the slots that it is told to have.
    limits += [shared // max(_numbers(arm, _SLOT_FLAGS), default=1) for shared in _numbers(arm, _SHARED_CONTEXT_FLAGS)]
    if isinstance(trained := config.get("max_position_embeddings"), int) and trained > 1:
        limits.append(trained)
    return min(limits, default=_USUAL_CONTEXT)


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
