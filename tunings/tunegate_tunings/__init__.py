"""What tunegate ships about particular tunings and models. The library finds the tunings by entry point."""

from pathlib import Path

# Small enough for a laptop: the default of `tunegate ab` and `tunegate sweep`.
DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

# A path, because the plugin is imported by SGLang's Python and never by tunegate's.
GEMMA4_DENSE = Path(__file__).with_name("tunegate_sglang.py")

# The vLLM setting that `steps_under_threshold` counts against.
MULTI_STREAM_THRESHOLD = "VLLM_MULTI_STREAM_GEMM_TOKEN_THRESHOLD"
