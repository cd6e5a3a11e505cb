"""Run by an engine's own Python: prints a digest of the code that is installed there, whatever its versions say."""

import base64
import csv
import hashlib
import json
import os
import re
from collections.abc import Iterator
from importlib.metadata import Distribution, distributions
from pathlib import Path
from urllib.parse import unquote, urlsplit

# Scripts, metadata and compiled Python hold the environment's own path.
_OF_THE_ENVIRONMENT = re.compile(r"^\.\.|^__editable__|\.dist-info/|\.pyc$|\.pth$")
_CODE = re.compile(r"\.(py|so(\.\d+)*)$")


def content_of(path: Path) -> str:
    """As an installer notes it."""
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(2**20):
            digest.update(chunk)
    return f"sha256={base64.urlsafe_b64encode(digest.digest()).decode().rstrip('=')}"


def installed(package: Distribution) -> Iterator[str]:
    """The installer has noted a hash of each file. Only one that was changed afterwards is read."""
    rows = [row for row in csv.reader((package.read_text("RECORD") or "").splitlines()) if row]
    record = next((row[0] for row in rows if row[0].endswith(".dist-info/RECORD")), None)
    if not record:
        return
    root = Path(str(package.locate_file("")))
    # An installer may write the record a moment before the last file.
    written = (root / record).stat().st_mtime + 1
    for name, noted, *_ in rows:
        if _OF_THE_ENVIRONMENT.search(name):
            continue
        path = root / name
        if path.is_file():
            yield f"{name} {noted if noted and path.stat().st_mtime <= written else content_of(path)}"


def edited_in_place(package: Distribution) -> Iterator[str]:
    origin = json.loads(package.read_text("direct_url.json") or "{}")
    if not origin.get("dir_info", {}).get("editable"):
        return
    root = Path(unquote(urlsplit(origin["url"]).path))
    in_packages = set()
    for parent, folders, names in os.walk(root):
        folders[:] = [name for name in folders if _may_hold_code(Path(parent, name))]
        if "__init__.py" in names or Path(parent).parent in in_packages:
            in_packages.add(Path(parent))
        for name in names:
            # A package's other files count too, such as the sources of kernels and their tuned sizes.
            is_part = _CODE.search(name) or Path(parent) in in_packages
            if is_part and (path := Path(parent, name)).is_file():
                yield f"{path.relative_to(root)} {content_of(path)}"


def _may_hold_code(folder: Path) -> bool:
    if folder.name.startswith(".") or folder.name == "__pycache__":
        return False
    return not any((folder / mark).exists() for mark in ("pyvenv.cfg", "run.json"))


if __name__ == "__main__":
    lines = {line for package in distributions() for line in (*installed(package), *edited_in_place(package))}
    print(hashlib.sha256(os.fsencode("\n".join(sorted(lines)))).hexdigest()[:16])
