"""`tunegate init`: a starter suite in another repository."""

import json
from importlib.metadata import distribution
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from typer import Argument, Option

from tunegate.errors import InputError
from tunegate.files import write_atomically

_STARTER = Path(__file__).parents[1] / "starter"
_TUNED_ARGS = "perf_tests/tuned-args.txt"
_GATE_FILES = ("gate.toml", "install-tunegate.sh", "keep-history.sh", "propose-baselines.sh")
_REQUIREMENTS = "ci/tunegate-requirements.txt"


def command(
    folder: Annotated[Path, Argument(help="The repository's root.")] = Path(),
    workflows: Annotated[bool, Option("--workflows", help="Add the run-ci label gate.")] = False,
    checkout: Annotated[bool, Option("--checkout", help="The repository is an engine: compare two commits.")] = False,
) -> None:
    """Write a small working suite. A file that exists is never overwritten."""
    suite = "checkout" if checkout else "defaults"
    sources = {f"perf_tests/test_tunegate_{suite}.py": f"{suite}.py"}
    sources |= {"ci/build-engine.sh": "build-engine.sh"} if checkout else {_TUNED_ARGS: "tuned-args.txt"}
    if workflows:
        sources |= {f".github/workflows/{path.name}": path.name for path in sorted(_STARTER.glob("*.yml"))}
        sources |= {f"ci/{name}": name for name in _GATE_FILES}
    files = {target: (_STARTER / source).read_text() for target, source in sources.items()}
    if workflows:
        files[_REQUIREMENTS] = f"tunegate[cpu] @ {_origin() or 'git+https://HOST/OWNER/tunegate@COMMIT'}\n"
        if checkout:
            files["ci/gate.toml"] = (
                files["ci/gate.toml"].replace("# build = ", "build = ").replace(f'"{_TUNED_ARGS}"', "")
            )
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is not a folder.")
    for name, text in files.items():
        kept = (path := folder / name).exists() or path.is_symlink()
        if not kept:
            write_atomically(path, text)
        print(f"{'kept ' if kept else 'wrote'} {path}")
    print("\nNext: pytest -m cpu perf_tests\nThen: tunegate baseline refresh -m cpu\nAdd runs/ to your .gitignore.")
    if checkout:
        print("First set TUNEGATE_INSTALL_BASE and TUNEGATE_INSTALL_HEAD to two builds by ci/build-engine.sh.")
    if workflows and not _origin():
        print(f"The workflows install tunegate from {_REQUIREMENTS}: put the address of your copy there.")


def _origin() -> str | None:
    """Where this tunegate was installed from, if a runner could install it from there too."""
    found = json.loads(distribution("tunegate").read_text("direct_url.json") or "{}")
    url = urlsplit(found.get("url", ""))
    if url.scheme == "https" and not url.username and "vcs_info" in found:
        return f"git+{found['url']}@{found['vcs_info']['commit_id']}"
    return None
