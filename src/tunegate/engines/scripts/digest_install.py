"""Run by an engine's own Python: prints a digest of the code that is installed there, whatever its versions say."""

import csv
import hashlib
import json
import os
from collections.abc import Iterator
from importlib.metadata import Distribution, distributions
from pathlib import Path
from urllib.parse import unquote, urlsplit


def content_of(path: Path) -> str:
    """A library may have gigabytes, so its size stands for it."""
    if path.suffix == ".py":
        return hashlib.sha256(path.read_bytes()).hexdigest()
    return str(path.stat().st_size)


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
        # Scripts and metadata hold the environment's own path.
        if name.startswith("..") or not name.endswith((".py", ".so")) or name.startswith("__editable__"):
            continue
        path = root / name
        if path.is_file():
            yield f"{name} {noted if noted and path.stat().st_mtime <= written else content_of(path)}"


def edited_in_place(package: Distribution) -> Iterator[str]:
    origin = json.loads(package.read_text("direct_url.json") or "{}")
    if not origin.get("dir_info", {}).get("editable"):
        return
    root = Path(unquote(urlsplit(origin["url"]).path))
    for parent, folders, names in os.walk(root):
        folders[:] = [name for name in folders if name[0] != "." and not Path(parent, name, "pyvenv.cfg").exists()]
        for path in (Path(parent, name) for name in names if name.endswith((".py", ".so"))):
            if path.is_file():
                yield f"{path.relative_to(root)} {content_of(path)}"


if __name__ == "__main__":
    lines = {line for package in distributions() for line in (*installed(package), *edited_in_place(package))}
    print(hashlib.sha256(os.fsencode("\n".join(sorted(lines)))).hexdigest()[:16])
