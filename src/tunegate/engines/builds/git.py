"""Commits of an engine's repository. The user's own clone is only read."""

import re
import tempfile
from functools import cache
from pathlib import Path

from tunegate import children
from tunegate.errors import InputError

_COMMIT = re.compile(r"[0-9a-f]{7,64}")
_WHOLE_ID = 40


def git(*arguments: str | Path) -> str:
    try:
        done = children.output(["git", *arguments], timeout=None)
    except OSError as error:
        raise InputError(f"Cannot run git: {error.strerror}.") from error
    if done.returncode:
        raise InputError(f"git failed: {done.stderr.strip()[-500:]}")
    return done.stdout.strip()


def located(repository: str) -> str:
    """A path as an absolute one, and an address as it is."""
    path = Path(repository).expanduser()
    return str(path.resolve()) if path.exists() else repository


@cache
def pinned(repository: str, revision: str) -> str:
    """A tag as its commit, since a tag may move. It is asked once, so that it means one build throughout a run."""
    if _COMMIT.fullmatch(revision) and len(revision) >= _WHOLE_ID:
        return revision
    tag = f"refs/tags/{revision}"
    try:
        listing = git("ls-remote", "--", repository, tag, f"{tag}^{{}}")
    except InputError as error:
        if _COMMIT.fullmatch(revision) and not revision.isdigit():
            return revision
        raise InputError(
            f"Cannot ask {repository} for the tag {revision}. A whole commit id needs no asking. {error}"
        ) from error
    commits = {name: commit for commit, name in map(str.split, listing.splitlines())}
    return commits.get(f"{tag}^{{}}") or commits.get(tag, revision)


def _clone(repository: str, folder: Path, *options: str) -> None:
    # Without the history's files, which a remote would otherwise send for every build.
    sparing = [] if Path(repository).exists() else ["--filter=blob:none"]
    git("clone", "--quiet", *options, *sparing, "--", repository, folder)


def check_out(repository: str, revision: str, folder: Path) -> str:
    """Gives the whole commit id."""
    _clone(located(repository), folder, "--no-checkout")
    name = revision if _COMMIT.fullmatch(revision) else f"refs/tags/{revision}"
    try:
        commit = git("-C", folder, "rev-parse", "--verify", f"{name}^{{commit}}")
    except InputError as error:
        raise InputError(f"{repository} has no commit or tag {revision}. A branch moves, so it is no build.") from error
    git("-C", folder, "checkout", "--quiet", "--detach", commit)
    if (folder / ".gitmodules").exists():
        git("-C", folder, "submodule", "--quiet", "update", "--init", "--recursive")
    return commit


def commits_between(repository: str, good: str, bad: str) -> list[tuple[str, str]]:
    """Each with its subject, oldest first, along the first parents. Both ends are included."""
    if not Path(repository).exists():
        with tempfile.TemporaryDirectory() as folder:
            _clone(repository, Path(folder), "--bare")
            return commits_between(folder, good, bad)
    log = ["-C", repository, "log", "--first-parent", "--reverse", "--format=%H %s"]
    start = git(*log, "-1", "--end-of-options", good, "--")
    later = git(*log, "--ancestry-path", "--end-of-options", f"{good}..{bad}", "--")
    if not later:
        raise InputError(f"No line of first parents leads from {good} to {bad}. Give the older commit first.")
    return [(line.partition(" ")[0], line.partition(" ")[2]) for line in [start, *later.split("\n")]]
