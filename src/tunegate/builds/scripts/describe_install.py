"""Run by an engine's own Python: prints what is installed there, without importing any of it."""

import json
import re
import sys
import sysconfig
from importlib.metadata import Distribution, distributions
from importlib.util import find_spec
from pathlib import Path


def torch_cuda() -> int | None:
    spec = find_spec("torch")
    if not (spec and spec.origin):
        return None
    written = re.search(r"^cuda\b.*= ['\"](\d+)", Path(spec.origin).with_name("version.py").read_text(), re.MULTILINE)
    return int(written[1]) if written else 0


def commit_of(package: Distribution) -> str:
    origin = json.loads(package.read_text("direct_url.json") or "{}")
    return str(origin.get("vcs_info", {}).get("commit_id", ""))


if __name__ == "__main__":
    packages = {re.sub(r"[_.]", "-", str(package.name).lower()): package for package in reversed(list(distributions()))}
    bundled = [str(path) for folder in sys.path for path in sorted(Path(folder).glob("nvidia/*/bin/nvcc"))]
    install = {
        "python": sys.executable,
        "packages": {name: packages[name].version for name in sorted(packages)},
        "commits": {name: commit_of(package) for name, package in packages.items() if commit_of(package)},
        "torch_cuda": torch_cuda(),
        "has_headers": Path(sysconfig.get_path("include"), "Python.h").is_file(),
        "bundled_nvcc": bundled[0] if bundled else "",
    }
    print(json.dumps(install))
