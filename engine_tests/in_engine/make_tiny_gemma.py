"""Run by SGLang's Python: writes tiny Gemma-4 configs, without weights, under the real models' names."""

import sys
from pathlib import Path

import transformers

tokenizer = transformers.AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")


def text_config(**changes):
    shape = {
        "vocab_size": len(tokenizer),
        "num_hidden_layers": 6,
        "hidden_size": 128,
        "intermediate_size": 256,
        "num_attention_heads": 2,
        "num_key_value_heads": 2,
        "head_dim": 64,
        "global_head_dim": 64,
        "hidden_size_per_layer_input": 0,
        "vocab_size_per_layer_input": 0,
        "max_position_embeddings": 32768,
        "dtype": "bfloat16",
    }
    return transformers.Gemma4TextConfig(**shape | changes)


def nested(text):
    return transformers.Gemma4Config(
        text_config=text,
        vision_config=transformers.Gemma4VisionConfig(),
        architectures=["Gemma4ForConditionalGeneration"],
        dtype="bfloat16",
    )


experts = {"enable_moe_block": True, "num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 64}
configs = {
    "tiny/gemma-4-dense": text_config(architectures=["Gemma4ForCausalLM"]),
    "google/gemma-4-31B-it": nested(text_config()),
    "google/gemma-4-26B-A4B-it": nested(text_config(**experts)),
    "google/gemma-4-31B-it-assistant": transformers.Gemma4AssistantConfig(
        text_config=text_config(num_kv_shared_layers=6),
        backbone_hidden_size=128,
        architectures=["Gemma4AssistantForCausalLM"],
    ),
}
for name, config in configs.items():
    config.save_pretrained(Path(sys.argv[1], name))
    tokenizer.save_pretrained(Path(sys.argv[1], name))
