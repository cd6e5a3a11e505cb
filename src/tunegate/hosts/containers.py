"""What `docker run` and `podman run` need, so that an engine in a container behaves like one outside."""

import hashlib
import math
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tunegate.system import children, site
from tunegate.system.redaction import holds_secret

# The part of the shell's environment that engines read. The rest, such as PATH, is the host's own.
_INHERITED = re.compile(r"(HF|HUGGING_FACE|NCCL|SGLANG|VLLM)_\w+|(?i:https?_proxy)")
# By variable, since a mount over ~/.cache would hide the kernels that an image ships there.
_COMPILE_CACHES = {
    "CUDA_CACHE_PATH": "cuda",
    "FLASHINFER_WORKSPACE_BASE": "flashinfer",
    "SGLANG_CACHE_DIR": "sglang",
    "TORCHINDUCTOR_CACHE_DIR": "inductor",
    "TRITON_CACHE_DIR": "triton",
    "VLLM_CACHE_ROOT": "vllm",
}
_GPU_HOOKS = ("nvidia-container-runtime-hook", "nvidia-ctk")
_CDI_FOLDERS = ("/etc/cdi", "/var/run/cdi")
_CDI_GPU = "nvidia.com/gpu"
_RUNTIMES = ("docker", "podman")


@dataclass(frozen=True)
class Container:
    """A prefix, split at its `run`."""

    runtime: Sequence[str]  # such as "sudo docker"
    options: Sequence[str]  # the image is the last

    @classmethod
    def started_by(cls, prefix: Sequence[str]) -> "Container | None":
        program = next((i for i, word in enumerate(prefix) if Path(word).name in _RUNTIMES), None)
        if program is None or "run" not in prefix[program:-1]:
            return None
        run = prefix.index("run", program)
        runtime = prefix[: run - 1] if prefix[run - 1] == "container" else prefix[:run]
        return cls(runtime, prefix[run + 1 :])

    @property
    def image(self) -> str:
        return self.options[-1]

    def run_command(self, name: str, env: Mapping[str, str], folders: Sequence[Path]) -> list[str]:
        """`env` and `folders` are the engine's own. Secrets go through `standard_input`."""
        added = ["--name", name]
        for folder in self.mounts(folders):
            added += ["--volume", f"{folder}:{folder}"]
        # With their values, because sudo clears the environment that a bare name would be read from.
        for variable, value in {**self._cache_variables(), **env}.items():
            if not holds_secret(variable, value):
                added += ["--env", f"{variable}={value}"]
        if self.standard_input(env):
            added += ["--env-file", "/dev/stdin"]
        return [*self.runtime, "run", *added, *self._understood_options()]

    def _understood_options(self) -> list[str]:
        """Podman 4 takes --gpus and gives no GPU. Every Podman from 4.1 knows them as devices."""
        if not (self._has("^--gpus") and self._is_podman()):
            return list(self.options)
        options, words = [], iter(self.options)
        for word in words:
            flag, _, value = word.partition("=")
            if flag != "--gpus":
                options.append(word)
                continue
            for gpu in _gpus_named(value or next(words, "")):
                options += ["--device", f"{_CDI_GPU}={gpu}"]
        return options

    def _is_podman(self) -> bool:
        program = next(word for word in self.runtime if Path(word).name in _RUNTIMES)
        return Path(program).name == "podman" or _stands_for_podman(shutil.which(program) or program)

    def standard_input(self, env: Mapping[str, str]) -> str:
        """The variables that must not show in a list of processes: secrets, and whatever the shell passes on."""
        public = {*env, *self._cache_variables()}
        inherited = {name: value for name, value in os.environ.items() if is_inherited(name)}
        private = {name: value for name, value in inherited.items() if name not in public}
        private |= {name: value for name, value in env.items() if holds_secret(name, value)}
        # A line break would start another variable.
        return "".join(f"{name}={value}\n" for name, value in private.items() if "\n" not in value)

    def end_command(self, name: str, grace: float) -> list[str]:
        """A container outlives its client. `rm` alone kills it, and its segments would stay in the host's /dev/shm."""
        stop = [*self.runtime, "stop", "-t", str(math.ceil(grace)), name]
        remove = [*self.runtime, "rm", "--force", name]
        return ["/bin/sh", "-c", f"{shlex.join(stop)}; exec {shlex.join(remove)}"]

    def cautions(self, driver_cuda: int) -> list[str]:
        """`driver_cuda` is 0 if there is no driver to ask."""
        cautions = self._image_cautions(driver_cuda)
        if self._has(f"^--gpus|{_CDI_GPU}") and self._is_podman():
            if not _has_gpu_devices():
                cautions.append(
                    "Podman knows no GPU on this machine. Install the NVIDIA Container Toolkit, and run as root: "
                    "nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml"
                )
        elif self._has("^--gpus") and not any(map(shutil.which, _GPU_HOOKS)):
            cautions.append("Containers cannot be given GPUs on this machine. Install the NVIDIA Container Toolkit.")
        return cautions

    def _image_cautions(self, driver_cuda: int) -> list[str]:
        inspect = [*self.runtime, "image", "inspect", self.image]
        try:
            done = children.output(inspect, timeout=5)
        except subprocess.TimeoutExpired:
            return [f"{shlex.join(inspect)} gave no answer in 5 s. Check that the container runtime is running."]
        except OSError:
            return []  # a runtime that is not installed is an obstacle, and is named as one
        if done.returncode:
            cause = " ".join(done.stderr.split())[-300:]
            pull = shlex.join([*self.runtime, "pull", self.image])
            return [f"The image {self.image} is not at hand ({cause}). This must work without a password: {pull}"]
        built_for = re.search(r'"CUDA_VERSION=(\d+)', done.stdout)
        if built_for and 0 < driver_cuda < (needed := int(built_for[1])):
            return [
                f"The image {self.image} needs CUDA {needed}, and the driver runs up to CUDA {driver_cuda}. "
                "Upgrade the NVIDIA driver."
            ]
        return []

    def cache_folders(self) -> list[Path]:
        """They must exist before the start, or the runtime makes them for root."""
        return [*self._model_caches().values(), self._compile_cache()]

    def mounts(self, folders: Sequence[Path]) -> list[Path]:
        """Each at its own path. A runtime refuses a target that is mounted twice."""
        wanted = dict.fromkeys([*self.cache_folders(), *folders])
        needed = [folder for folder in wanted if not any(parent in wanted for parent in folder.parents)]
        return [folder for folder in needed if not self._has(rf"[:=]{re.escape(str(folder))}/?([:,]|$)")]

    def _has(self, pattern: str) -> bool:
        return any(re.search(pattern, option) for option in self.options)

    def _model_caches(self) -> dict[str, Path]:
        from huggingface_hub import constants

        if self._has(r"\bHF_(HOME|HUB_CACHE)=|/\.cache/huggingface"):
            return {}  # the prefix has seen to it
        return {"HF_HOME": Path(constants.HF_HOME), "HF_HUB_CACHE": Path(constants.HF_HUB_CACHE)}

    def _compile_cache(self) -> Path:
        return site.cache() / "containers" / hashlib.sha256(self.image.encode()).hexdigest()[:12]

    def _cache_variables(self) -> dict[str, str]:
        folders = self._model_caches() | {name: self._compile_cache() / sub for name, sub in _COMPILE_CACHES.items()}
        return {name: str(folder) for name, folder in folders.items()}


def is_inherited(variable: str) -> bool:
    """Whether a container gets it from the shell."""
    return bool(_INHERITED.fullmatch(variable))


def _gpus_named(request: str) -> list[str]:
    """From a value of Docker's --gpus: all, a count, or device=A,B."""
    request = request.replace('"', "").replace("'", "")
    if devices := re.search(r"device=([^=]+?)(?:,\w+=|$)", request):
        return devices[1].split(",")
    if count := re.search(r"(?:^|count=)(\d{1,3})(?:,|$)", request):
        return [str(index) for index in range(int(count[1]))]
    return ["all"]


@cache
def _stands_for_podman(docker: str) -> bool:
    """The package podman-docker installs Podman under Docker's name."""
    try:
        return "podman" in children.output([docker, "--version"], timeout=30).stdout.lower()
    except (OSError, subprocess.TimeoutExpired):
        return False


def _has_gpu_devices() -> bool:
    for folder in _CDI_FOLDERS:
        for path in Path(folder).glob("*"):
            with suppress(OSError):
                if _CDI_GPU.encode() in path.read_bytes():
                    return True
    return False
