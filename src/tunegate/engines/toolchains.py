"""Whether an engine's Python environment can use a GPU, and compile its kernels."""

import re
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from tunegate.builds.environments import Contents, output_of

_SYSTEM_TOOLKIT = "/usr/local/cuda"
_SECONDS = 5


@dataclass(frozen=True)
class Toolchain:
    engine: str
    contents: Contents
    env: Mapping[str, str]  # as the engine would get it

    def which(self, program: str) -> str:
        return shutil.which(program, path=self.env.get("PATH")) or ""

    def system_nvcc(self) -> str:
        """Engines take it before one that came with their packages, however old it is."""
        home = self.env.get("CUDA_HOME") or self.env.get("CUDA_PATH")
        if home:
            return self.which(f"{home}/bin/nvcc")
        return self.which("nvcc") or self.which(f"{_SYSTEM_TOOLKIT}/bin/nvcc")

    def cautions(self, driver_cuda: int, nvcc: str) -> Iterator[str]:
        """`driver_cuda` is 0 if there is no driver to ask. `nvcc` is the one that the engine would take, if any."""
        needed = self.contents.torch_cuda
        if not needed:
            yield (
                f"{self.engine}'s environment ({self.contents.python}) has no torch for CUDA, so it cannot use a GPU. "
                "Install the engine's GPU build."
            )
        elif 0 < driver_cuda < needed:
            yield (
                f"{self.engine}'s torch needs CUDA {needed}, and the driver runs up to CUDA {driver_cuda}. "
                "Upgrade the NVIDIA driver."
            )
        if nvcc and needed:
            release = re.search(r"release (\d+)", output_of([nvcc, "--version"], self.env, _SECONDS))
            if not release or int(release[1]) != needed:
                found = f"CUDA {release[1]}" if release else "it does not run"
                yield (
                    f"{self.engine} would compile with {nvcc} ({found}), and its torch needs CUDA {needed}. "
                    "Install that toolkit, and set CUDA_HOME to it."
                )
        if not self.which(self.env.get("CXX") or "c++"):
            yield f"{self.engine} compiles kernels as it starts, and there is no C++ compiler. Install g++."
        if not self.contents.has_headers:
            yield (
                f"{self.engine} compiles kernels as it starts, and {self.contents.python} has no Python.h. "
                "Install its headers, such as Debian's python3-dev."
            )
