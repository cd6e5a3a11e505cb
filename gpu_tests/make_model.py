"""Saves a Llama with random weights, and a tokenizer for it. It runs in the engine's Python, and fetches nothing.

usage: make_model.py FOLDER LAYERS HEADS DTYPE DEVICE
"""

import sys
from importlib.util import find_spec

import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

folder, layers, heads, dtype, device = sys.argv[1:]

# Said here, this takes seconds and names every package at once.
if missing := [name for name in ("accelerate", "fastapi", "openai", "requests", "uvicorn") if not find_spec(name)]:
    sys.exit(f"transformers serve needs {', '.join(missing)}.")
if device != "cpu" and not torch.cuda.is_available():
    sys.exit(f"There is a GPU, and PyTorch {torch.__version__} cannot use it. CUDA_VISIBLE_DEVICES= tests the CPU.")

# Any word is one token, so prompts have exactly the length that is asked for. Every token prints as a word.
vocabulary = {f"w{number}": number for number in range(256)}
tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token="w0"))
tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
wrapped = PreTrainedTokenizerFast(tokenizer_object=tokenizer, model_input_names=["input_ids", "attention_mask"])
wrapped.save_pretrained(folder)

# Many heads on a narrow model, so that attention is most of a prefill's work.
config = LlamaConfig(
    vocab_size=len(vocabulary),
    hidden_size=128,
    intermediate_size=128,
    num_hidden_layers=int(layers),
    num_attention_heads=int(heads),
    head_dim=32,
    max_position_embeddings=8192,
    bos_token_id=None,
    eos_token_id=None,  # the server has no ignore_eos
)
torch.manual_seed(0)
LlamaForCausalLM(config).to(getattr(torch, dtype)).save_pretrained(folder)
