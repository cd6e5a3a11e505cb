"""Tuned defaults for dense Gemma-4, applied inside SGLang when TUNEGATE_TUNINGS=gemma4-dense."""

import logging
import os
from collections.abc import Callable
from typing import Any

TUNING = "gemma4-dense"
AUTO_CHUNK, TUNED_CHUNK = 8192, 4096
TUNED_FRACTION = 0.88
_ARCHITECTURES = ("Gemma4ForConditionalGeneration", "Gemma4ForCausalLM")

logger = logging.getLogger("sglang.tunegate")


def tuned_value(setting: str, value: Any, *, explicit: bool, architecture: str, experts: int | None) -> Any:
    """The whole contract: what a setting becomes."""
    if explicit or experts or architecture not in _ARCHITECTURES:
        return value
    if setting == "chunked_prefill_size" and value == AUTO_CHUNK:
        return TUNED_CHUNK
    if setting == "mem_fraction_static" and value is not None and value < TUNED_FRACTION:
        return TUNED_FRACTION
    return value


def register() -> None:
    asked = {name.strip() for name in os.environ.get("TUNEGATE_TUNINGS", "").split(",")} - {""}
    if not asked:
        return
    # SystemExit, because SGLang only logs a plugin's exception and would go on to serve untuned.
    if asked != {TUNING}:
        raise SystemExit(f"tunegate: error: TUNEGATE_TUNINGS has {sorted(asked)}; only {TUNING} exists.")
    try:
        _register_hooks()
    except (ImportError, ValueError) as error:
        raise SystemExit(
            f"tunegate: error: this SGLang lacks the resolution hooks that {TUNING} needs ({error}). "
            "Use SGLang 1.0.1, or a build that carries the tuning itself."
        ) from error


def _register_hooks() -> None:
    from sglang.srt.arg_groups.model_override_base import model_config_of, resolving_view
    from sglang.srt.arg_groups.overrides import caller_supplied, declare_resolution
    from sglang.srt.arg_groups.resolution_hooks import register_resolution_hook

    def decide(args: Any, setting: str) -> tuple[Any, Any, str]:
        config = model_config_of(args).hf_config
        architecture = (config.architectures or [""])[0]
        text_config = getattr(config, "text_config", None) or config
        old = getattr(resolving_view(args), setting)
        new = tuned_value(
            setting,
            old,
            explicit=caller_supplied(args, setting),
            architecture=architecture,
            experts=getattr(text_config, "num_experts", None),
        )
        return old, new, architecture

    def cap_chunk(args: Any, engine_step: Callable[[Any], None]) -> None:
        logger.warning("[tunegate] tuned defaults are on: %s", TUNING)
        graphs_before = resolving_view(args).cuda_graph_config
        engine_step(args)
        old, new, architecture = decide(args, "chunked_prefill_size")
        if new != old:
            # The step also sized the prefill CUDA graphs from the old chunk, so it runs again.
            declare_resolution(args, "tunegate", chunked_prefill_size=new, cuda_graph_config=graphs_before)
            engine_step(args)
            logger.info(
                "[gemma4 dense override] Capping chunked_prefill_size at %d for %s (was %d), "
                "so that one long prompt does not fill a prefill step",
                *(new, architecture, old),
            )

    def raise_fraction(args: Any, engine_step: Callable[[Any], None]) -> None:
        old, new, architecture = decide(args, "mem_fraction_static")
        if new != old:
            declare_resolution(args, "tunegate", mem_fraction_static=new)
            logger.info(
                "[gemma4 dense override] Bumping mem_fraction_static from %g to %g for %s, "
                "to give unused memory to the KV pool",
                *(old, new, architecture),
            )
        engine_step(args)

    register_resolution_hook("handle_gpu_memory_settings")(cap_chunk)
    # The step that decides the fraction takes no hook. This is the next one.
    register_resolution_hook("handle_kv_cache_sharding")(raise_fraction)
