"""Engine adapters: each knows one engine's commands, endpoints and settings."""

from tunegate.engines.base import Engine
from tunegate.engines.llamacpp import LlamaCpp
from tunegate.engines.sglang import SGLang
from tunegate.engines.vllm import Vllm
from tunegate.errors import unknown

_ENGINES = {engine.name: engine for engine in (LlamaCpp(), SGLang(), Vllm())}


def engine_named(name: str) -> Engine:
    if name not in _ENGINES:
        raise unknown("engine", name, _ENGINES)
    return _ENGINES[name]
