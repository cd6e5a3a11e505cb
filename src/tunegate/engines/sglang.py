"""SGLang, and the injection of tunegate's tuned defaults into it."""

import hashlib
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import httpx

from tunegate.builds.cache import make_once
from tunegate.engines.arguments import comparable, flags, flatten
from tunegate.engines.base import Engine, until_flushed
from tunegate.engines.logs.sglang import RULES
from tunegate.engines.scrapes import Scrape, growth
from tunegate.engines.toolchains import Toolchain
from tunegate.engines.tunings import sglang_plugins
from tunegate.errors import unknown
from tunegate.model.arms import Settings
from tunegate.model.cases import Arm
from tunegate.readers.logs import log_lines
from tunegate.system import site

_RESOLVER = Path(__file__).with_name("scripts") / "resolve_arguments.py"
_PLUGIN_LINE = "[tunegate] tuned defaults are on"
_FIRST_WITH_HOOKS = (1, 0, 1)
_DRAFT_FLAG = "--speculative-draft-model-path"
_ALIASES = {
    **dict.fromkeys(("--tp", "--tensor-parallel-size"), "tp_size"),
    **dict.fromkeys(("--dp", "--data-parallel-size"), "dp_size"),
}
_PER_LAUNCH = re.compile(
    r"internal_states|startup_time|launch_command|status|version|host$|random_seed|served_model_name"
    r"|.*_?ports?$|max_total_num_tokens|max_req_(input_)?len"
)


class SGLang(Engine):
    name = "sglang"
    program = "sglang"
    is_python_package = True
    load_fields: ClassVar[dict[str, Any]] = {"skip_special_tokens": False}
    host_variable = "SGLANG_HOST_IP"
    can_flush = True
    counts_cached_tokens = True
    has_tokeniser = True
    log_rules = RULES
    running_series = "sglang:num_running_reqs"
    kv_use_series = "sglang:token_usage"
    queue_series = ("sglang:queue_time_seconds", {})
    prefill_series = ("sglang:per_stage_req_latency_seconds", {"stage": "prefill_forward"})
    has_profiler = True
    counter_series = ("sglang:num_retracted_requests_total", "sglang:generation_tokens_total", "sglang:spec_verify_")

    def draft_models(self, arm: Arm) -> list[str]:
        return [draft] if (draft := flags(arm.args).get(_DRAFT_FLAG)) else []

    def _model_args(self, arm: Arm) -> list[str]:
        drafts = self.draft_models(arm)
        args = [site.model(arg) if arg in drafts else arg for arg in arm.args]
        return ["--model-path", site.model(arm.model), *args]

    def command(self, arm: Arm, address: tuple[str, str] | None, served_name: str) -> list[str]:
        listen = ["--host", address[0], "--port", address[1]] if address else []
        observe = ["--served-model-name", served_name, "--enable-metrics", "--enable-cache-report"]
        return [self.executable(arm), "serve", *self._model_args(arm), *listen, *observe]

    def folders(self, arm: Arm) -> list[Path]:
        plugins = [_plugin_folder(arm)] if arm.tunings or arm.resolve_only else []
        return [*super().folders(arm), *plugins]

    def package_cautions(self, arm: Arm, toolchain: Toolchain, driver_cuda: int) -> list[str]:
        nvcc = toolchain.system_nvcc() or toolchain.contents.bundled_nvcc
        cautions = list(toolchain.cautions(driver_cuda, nvcc))
        if not nvcc:
            cautions.append("sglang compiles kernels as it starts, and there is no nvcc. Install the CUDA toolkit.")
        version = toolchain.contents.packages.get("sglang", "")
        numbers = tuple(map(int, re.findall(r"\d+", version)[:3]))
        # A build from source calls itself 0.0.0.
        if arm.tunings and (0, 0, 0) < numbers < _FIRST_WITH_HOOKS:
            cautions.append(f"sglang {version} lacks the hooks that injected tunings need. Install sglang==1.0.1.")
        return cautions

    def profiler_arguments(self, folder: Path, key: str) -> list[str]:
        return ["--admin-api-key", key]  # without one, it refuses /start_profile

    def profiler_request(self, folder: Path, role: str, on_gpus: bool) -> dict[str, Any]:
        request = {"output_dir": str(folder), "profile_id": role, "with_stack": False, "record_shapes": False}
        return request | {"activities": ["CPU", "GPU"] if on_gpus else ["CPU"]}

    def spread_over(self, gpus: int) -> list[str]:
        return ["--tp-size", str(gpus)] if gpus > 1 else []

    def resolve_command(self, arm: Arm) -> list[str]:
        program = Path(self.executable(arm))
        beside = program.resolve().with_name("python3")
        python = str(beside) if program.is_absolute() and beside.exists() else "python3"
        return [python, str(_plugin_folder(arm) / _RESOLVER.name), *self._model_args(arm)]

    def environment(self, arm: Arm) -> dict[str, str]:
        # Set even when empty, so that a value in the shell cannot tune the control arm.
        env = {"TUNEGATE_TUNINGS": ",".join(arm.tunings)}
        if arm.tunings:
            inherited = arm.env.get("PYTHONPATH", None if arm.prefix or arm.image else os.environ.get("PYTHONPATH"))
            env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(_plugin_folder(arm)), inherited]))
        return env

    def describe(self, arm: Arm, client: httpx.Client, log: Path | None) -> tuple[str, Settings]:
        reply = client.get("/server_info")
        info = (client.get("/get_server_info") if reply.status_code == 404 else reply).raise_for_status().json()
        settings = flatten({name: value for name, value in info.items() if not _PER_LAUNCH.match(name)})
        settings["kv_cache_tokens"] = info.get("max_total_num_tokens")
        caps = [rank.get("effective_max_running_requests_per_dp") for rank in info.get("internal_states", [])]
        if caps and all(caps):
            settings["effective_max_running_requests_per_dp"] = min(caps)
            if len(caps) == 1:
                settings["max_running_requests"] = caps[0]
        return str(info.get("version", "")), settings

    def asked(self, args: Sequence[str], env: Mapping[str, str], resolved: Settings) -> Settings:
        given = comparable(args, _ALIASES)
        # NEXTN is another name for whichever algorithm suits the draft model.
        if given.get("speculative_algorithm") == "NEXTN" and resolved.get("speculative_algorithm"):
            del given["speculative_algorithm"]
        return {name: value for name, value in given.items() if name in resolved}

    def log_problems(self, arm: Arm, log: Path) -> list[str]:
        if arm.tunings and not any(_PLUGIN_LINE in line for line in log_lines(log)):
            return [
                "this SGLang did not run tunegate's plugin, so the tuned defaults are not in effect. It needs "
                "the resolution hooks of SGLang 1.0.1, and SGLANG_PLUGINS must not exclude `tunegate`"
            ]
        return []

    def flush(self, client: httpx.Client) -> None:
        def attempt() -> bool:
            reply = client.post("/flush_cache")
            return reply.status_code != 400 and reply.raise_for_status().is_success

        until_flushed(attempt)

    def load_metrics(self, scrapes: Sequence[Scrape], settings: Settings) -> dict[str, float]:
        metrics = {"preemptions": growth(scrapes, "sglang:num_retracted_requests_total")}
        # From counters, since the gauge `spec_accept_length` keeps the value of an earlier load.
        if steps := growth(scrapes, "sglang:spec_verify_calls_total"):
            metrics["accept_length"] = growth(scrapes, "sglang:generation_tokens_total") / steps
        return metrics


def _plugin_folder(arm: Arm) -> Path:
    """A folder for PYTHONPATH that shows the arm's plugins as installed, and leaves the engine's own alone."""
    for tuning in arm.tunings:
        if tuning not in sglang_plugins():
            raise unknown("tuning", tuning, sglang_plugins())
    plugins = sorted({sglang_plugins()[tuning] for tuning in arm.tunings})
    sources = [_RESOLVER, *plugins]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]

    def make(draft: Path) -> None:
        metadata = draft / "tunegate_sglang-0.dist-info"
        metadata.mkdir(parents=True)
        for path in sources:
            shutil.copy(path, draft)
        (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: tunegate-sglang\nVersion: 0\n")
        entries = [f"{path.stem.removesuffix('_sglang')} = {path.stem}:register\n" for path in plugins]
        (metadata / "entry_points.txt").write_text("".join(["[sglang.srt.plugins]\n", *entries]))

    folder = site.cache() / f"sglang-plugin-{digest}"
    make_once(folder, make)
    return folder
