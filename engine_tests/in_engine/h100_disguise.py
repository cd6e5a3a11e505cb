"""An SGLang plugin that changes only what the engine learns about the device's memory."""

import os

# So little that the KV pool, which follows from the memory fraction, limits the tiny model's batch.
FREE_GIB_BEFORE_WEIGHTS, FREE_GIB_AFTER_WEIGHTS = 0.1, 0.032


def register():
    from sglang.srt.arg_groups import memory_hook

    memory_hook.get_device_memory_capacity = lambda device=None: int(os.environ["H100_MIB"])
    from sglang.srt.distributed import bootstrap
    from sglang.srt.mem_cache import kv_cache_configurator

    bootstrap.get_available_gpu_memory = lambda *args, **kwargs: FREE_GIB_BEFORE_WEIGHTS
    kv_cache_configurator.get_available_gpu_memory = lambda *args, **kwargs: FREE_GIB_AFTER_WEIGHTS
