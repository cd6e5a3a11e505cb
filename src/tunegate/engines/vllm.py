"""vLLM."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import httpx

from tunegate.engines.arguments import comparable, flags, flatten
from tunegate.engines.base import Engine, until_flushed
from tunegate.engines.logs.vllm import RULES
from tunegate.engines.scrapes import Scrape, growth
from tunegate.engines.toolchains import Toolchain
from tunegate.engines.tunings import vllm_step_thresholds
from tunegate.errors import InputError
from tunegate.model.arms import Settings
from tunegate.model.cases import Arm
from tunegate.system import site
from tunegate.system.redaction import holds_secret

_ALIASES = {"-tp": "tensor_parallel_size", "-dp": "data_parallel_size", "-pp": "pipeline_parallel_size"}
_SECTIONS = ("scheduler_config", "cache_config", "parallel_config", "model_config")
_KERNEL_PACKAGES = ("flashinfer-cubin", "flashinfer-jit-cache")
_API_SERVERS = "parallel_config._api_process_count"
_PER_LAUNCH = re.compile(
    r"(^|\.)_|instance_id|engine_id|served_model_name|_port|_PORT|_ip$|_IP$|cache_dir|compilation_time"
    r"|SHM_BUFFER_NAME|num_[gc]pu_blocks|kv_cache_(size_tokens|max_concurrency)|traced_files|VLLM_RPC_BASE"
)


class Vllm(Engine):
    name = "vllm"
    program = "vllm"
    is_python_package = True
    load_fields: ClassVar[dict[str, Any]] = {"skip_special_tokens": False}
    host_variable = "VLLM_HOST_IP"
    key_variable = "VLLM_API_KEY"
    can_flush = True
    counts_cached_tokens = True
    has_tokeniser = True
    log_rules = RULES
    running_series = "vllm:num_requests_running"
    kv_use_series = "vllm:kv_cache_usage_perc"
    queue_series = ("vllm:request_queue_time_seconds", {})
    prefill_series = ("vllm:request_prefill_time_seconds", {})
    has_profiler = True
    counter_series = ("vllm:num_preemptions_total", "vllm:spec_decode_num_", "vllm:iteration_tokens_total_")

    def draft_models(self, arm: Arm) -> list[str]:
        try:
            draft = json.loads(flags(arm.args).get("--speculative-config") or "{}").get("model", "")
        except (ValueError, AttributeError) as error:
            raise InputError(f"--speculative-config must be a JSON object: {error}.") from error
        return [draft] if "/" in draft else []

    def command(self, arm: Arm, address: tuple[str, str] | None, served_name: str) -> list[str]:
        args = list(arm.args)
        for draft in self.draft_models(arm):
            args = [arg.replace(json.dumps(draft), json.dumps(site.model(draft))) for arg in args]
        if address:
            args += ["--host", address[0], "--port", address[1], "--enable-prompt-tokens-details"]
        return [self.executable(arm), "serve", site.model(arm.model), *args, "--served-model-name", served_name]

    def environment(self, arm: Arm) -> dict[str, str]:
        # Settings and the cache flush exist only in dev mode.
        return super().environment(arm) | {"VLLM_SERVER_DEV_MODE": "1", "VLLM_NO_USAGE_STATS": "1"}

    def package_cautions(self, arm: Arm, toolchain: Toolchain, driver_cuda: int) -> list[str]:
        packages = {name: version.partition("+")[0] for name, version in toolchain.contents.packages.items()}
        flashinfer = packages.get("flashinfer-python")
        has_kernels = bool(flashinfer) and all(packages.get(name) == flashinfer for name in _KERNEL_PACKAGES)
        nvcc = "" if has_kernels else toolchain.system_nvcc()
        cautions = list(toolchain.cautions(driver_cuda, nvcc))
        if toolchain.contents.torch_cuda and not has_kernels and not (flashinfer and nvcc and toolchain.which("ninja")):
            cautions.append(
                "vllm has neither FlashInfer's kernels nor nvcc and ninja to build them, so it would run without "
                f"fuse_allreduce_rms, and slower than it can. Run: {self.executable(arm)} download-kernels"
            )
        if "pip" not in packages:
            cautions.append(f"vllm needs pip to report its settings. Run: {toolchain.contents.python} -m ensurepip")
        return cautions

    def describe(self, arm: Arm, client: httpx.Client, log: Path | None) -> tuple[str, Settings]:
        version = str(client.get("/version").raise_for_status().json()["version"])
        reply = client.get("/server_info", params={"config_format": "json"})
        if reply.status_code == 404 and arm.url:
            return version, {}
        info = reply.raise_for_status().json()
        resolved = flatten(info["vllm_config"]) | info.get("vllm_env", {})
        settings = {name: value for name, value in resolved.items() if not _PER_LAUNCH.search(name)}
        settings["api_server_count"] = resolved.get(_API_SERVERS)
        summary = self.read_log(log)
        settings["kv_cache_tokens"] = resolved.get("cache_config.kv_cache_size_tokens") or summary.kv_cache_tokens
        # The endpoint gives these two as numbers, and the log by name.
        compilation = summary.settings.get("compilation_config")
        for name in ("mode", "cudagraph_mode"):
            if isinstance(compilation, dict) and isinstance(compilation.get(name), str):
                settings[f"compilation_config.{name}"] = compilation[name]
        return version, settings

    def asked(self, args: Sequence[str], env: Mapping[str, str], resolved: Settings) -> Settings:
        given: Settings = {
            f"{section}.{name}": value
            for name, value in comparable(args, _ALIASES).items()
            for section in _SECTIONS
            if f"{section}.{name}" in resolved and name != "dtype"
        }
        # A variable that vLLM does not know is missing from `resolved`, and so shows as a mismatch.
        return given | {
            name: value
            for name, value in env.items()
            if name.startswith("VLLM_") and not holds_secret(name, value) and not _PER_LAUNCH.search(name)
            if not isinstance(resolved.get(name), list)
        }

    def flush(self, client: httpx.Client) -> None:
        def attempt() -> bool:
            reply = client.post("/reset_prefix_cache").raise_for_status()
            return not reply.content or reply.json().get("success") is not False

        until_flushed(attempt)

    def load_metrics(self, scrapes: Sequence[Scrape], settings: Settings) -> dict[str, float]:
        metrics = {"preemptions": growth(scrapes, "vllm:num_preemptions_total")}
        if drafts := growth(scrapes, "vllm:spec_decode_num_drafts_total"):
            metrics["accept_length"] = 1 + growth(scrapes, "vllm:spec_decode_num_accepted_tokens_total") / drafts
        # Each API server counts a step by its own requests' tokens alone, so several make every step look small.
        if settings.get("api_server_count") != 1:
            return metrics
        buckets = "vllm:iteration_tokens_total_bucket"
        steps = growth(scrapes, "vllm:iteration_tokens_total_count")
        for metric, setting in vllm_step_thresholds().items():
            edge = f"{settings.get(setting)}.0"
            if steps and any(s.name == buckets and s.labels.get("le") == edge for s in scrapes[-1]):
                metrics[metric] = growth(scrapes, buckets, le=edge) / steps
        return metrics

    def profiler_arguments(self, folder: Path, key: str) -> list[str]:
        config = {"profiler": "torch", "torch_profiler_dir": str(folder), "ignore_frontend": True}
        slow_extras = dict.fromkeys(("torch_profiler_with_stack", "torch_profiler_dump_cuda_time_total"), False)
        return ["--profiler-config", json.dumps(config | slow_extras)]

    def spread_over(self, gpus: int) -> list[str]:
        return ["--tensor-parallel-size", str(gpus)] if gpus > 1 else []

    def highlights(self, settings: Settings) -> list[str]:
        names = ("mode", "backend", "cudagraph_mode", "pass_config.fuse_allreduce_rms")
        parts = [f"{name.rpartition('.')[2]}={settings.get(f'compilation_config.{name}')}" for name in names]
        if sizes := settings.get("compilation_config.cudagraph_capture_sizes"):
            parts.append(f"capture sizes {min(sizes)} to {max(sizes)}")
        return [f"vLLM's compilation: {', '.join(parts)}"]
