"""Writes a SmolLM2 checkpoint as 8-bit GGUF. The conda package has no converter, and upstream's needs torch."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401  # teaches numpy bfloat16
import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

from tunegate.errors import InputError

_SMOLLM_VOCABULARY = 49152
_Q8 = gguf.GGMLQuantizationType.Q8_0


def write_gguf(source: Path, target: Path) -> None:
    config = json.loads((source / "config.json").read_bytes())
    if (config.get("model_type"), config.get("vocab_size")) != ("llama", _SMOLLM_VOCABULARY):
        raise InputError("Only SmolLM2 models are converted for llama.cpp. Give any other as a .gguf file.")
    writer = gguf.GGUFWriter(target, "llama")
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // heads["q_proj"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    _add_tokenizer(writer, source, config)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, values in _tensors(source):
        if count := heads.get(name.split(".")[-2]):
            # llama.cpp rotates neighbouring rows of a head; the checkpoint rotates its two halves.
            values = values.reshape(count, 2, -1, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
        renamed = names.get_name(name, try_suffixes=(".weight",))
        if renamed and values.ndim == 1:
            writer.add_tensor(renamed, values)
        elif renamed:
            # By way of 16 bits, as llama-quantize goes.
            writer.add_tensor(renamed, gguf.quantize(values.astype(np.float16), _Q8), raw_dtype=_Q8)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file(progress=True)
    writer.close()


def _add_tokenizer(writer: gguf.GGUFWriter, source: Path, config: dict[str, Any]) -> None:
    tokenizer = json.loads((source / "tokenizer.json").read_bytes())
    vocabulary, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    special = {token["id"] for token in tokenizer["added_tokens"] if token["special"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(vocabulary, key=vocabulary.get))
    writer.add_token_types(
        [gguf.TokenType.CONTROL if i in special else gguf.TokenType.NORMAL for i in range(len(vocabulary))]
    )
    writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    if template := json.loads((source / "tokenizer_config.json").read_bytes()).get("chat_template"):
        writer.add_chat_template(template)


def _tensors(source: Path) -> Iterator[tuple[str, NDArray[np.float32]]]:
    for path in sorted(source.glob("model*.safetensors")):
        with safe_open(path, "numpy") as file:
            for name in file.offset_keys():
                yield name, file.get_tensor(name).astype(np.float32)
