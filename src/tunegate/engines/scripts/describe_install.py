"""Run by an engine's own Python: prints what is installed there, without importing any of it."""

import json
import re
import sys
import sysconfig
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path


def torch_cuda() -> int | None:
    spec = find_spec("torch")
    if not (spec and spec.origin):
        return None
    written = re.search(r"^cuda\b.*= ['\"](\d+)", Path(spec.origin).with_name("version.py").read_text(), re.MULTILINE)
    return int(written[1]) if written else 0


if __name__ == "__main__":
    names = {re.sub(r"[_.]", "-", str(each.name).lower()): each.version for each in reversed(list(distributions()))}
    bundled = [str(path) for folder in sys.path for path in sorted(Path(folder).glob("nvidia/*/bin/nvcc"))]
    install = {
        "python": sys.executable,
        "packages": names,
        "torch_cuda": torch_cuda(),
        "has_headers": Path(sysconfig.get_path("include"), "Python.h").is_file(),
        "bundled_nvcc": bundled[0] if bundled else "",
    }
    print(json.dumps(install))
