"""Commits of an engine's repository. The user's own clone is only read."""

import re
import subprocess
import tempfile
import time
from functools import cache
from pathlib import Path

from tunegate.builds import limits, logins
from tunegate.errors import InputError
from tunegate.system import children

_COMMIT = re.compile(r"[0-9a-f]{7,64}")
_WHOLE_ID = 40
_ANSWER_SECONDS = 60


def git(*arguments: str | Path, remote: str = "") -> str:
    """`remote` is the repository that it may have to log in to."""
    try:
        done = children.output(["git", *arguments], logins.environment(remote), timeout=limits.seconds_left())
    except subprocess.TimeoutExpired:
        raise limits.exceeded() from None
    except OSError as error:
        raise InputError(f"Cannot run git: {error.strerror}.") from error
    if done.returncode:
        raise InputError(f"git failed: {done.stderr.strip()[-500:]}")
    return done.stdout.strip()


def located(repository: str) -> str:
    """A path as an absolute one, and an address without its password."""
    path = Path(repository).expanduser()
    return str(path.resolve()) if path.exists() else logins.taken_out_of(repository)


def _references(repository: str, *names: str) -> dict[str, str]:
    """The commit of each that exists."""
    with limits.until(time.time() + _ANSWER_SECONDS, InputError(f"It gave no answer in {_ANSWER_SECONDS} s.")):
        listing = git("ls-remote", "--", repository, *names, remote=repository)
    return {name: commit for commit, name in map(str.split, listing.splitlines())}


@cache
def pinned(repository: str, revision: str) -> str:
    """A tag as its commit, since a tag may move. It is asked once, so that it means one build throughout a run."""
    if _COMMIT.fullmatch(revision) and len(revision) >= _WHOLE_ID:
        return revision
    tag = f"refs/tags/{revision}"
    try:
        commits = _references(repository, tag, f"{tag}^{{}}")
    except InputError as error:
        if _COMMIT.fullmatch(revision) and not revision.isdigit():
            return revision
        raise InputError(
            f"Cannot ask {repository} for the tag {revision}. A whole commit id needs no asking. {error}"
        ) from error
    return commits.get(f"{tag}^{{}}") or commits.get(tag, revision)


def check_revision(repository: str, revision: str) -> None:
    """For a pinned revision, without a clone. A remote lists its tags and branches, but not its commits."""
    branch = f"refs/heads/{revision}"
    try:
        is_branch = branch in _references(repository, branch) or revision == "HEAD"
    except InputError as error:
        raise InputError(f"Cannot read the repository {repository}. {error}") from error
    if is_branch:
        raise InputError(f"{revision} is a branch of {repository}. A branch moves, so name a commit or a tag.")
    if not _COMMIT.fullmatch(revision):
        raise _no_such(repository, revision)
    if Path(repository).is_dir():
        _commit_in(Path(repository), repository, revision)


def _no_such(repository: str, revision: str) -> InputError:
    return InputError(f"{repository} has no commit or tag {revision}. Check its spelling, or fetch it there.")


def _commit_in(clone: Path, repository: str, revision: str) -> str:
    name = revision if _COMMIT.fullmatch(revision) else f"refs/tags/{revision}"
    try:
        return git("-C", clone, "rev-parse", "--verify", f"{name}^{{commit}}", remote=repository)
    except InputError as error:
        limits.enforce()
        raise _no_such(repository, revision) from error


def _clone(repository: str, folder: Path, *options: str) -> None:
    # Without the history's files, which a remote would otherwise send for every build.
    sparing = [] if Path(repository).exists() else ["--filter=blob:none"]
    git("clone", "--quiet", *options, *sparing, "--", repository, folder, remote=repository)


def check_out(repository: str, revision: str, folder: Path) -> str:
    """Gives the whole commit id."""
    _clone(repository, folder, "--no-checkout")
    commit = _commit_in(folder, repository, revision)
    git("-C", folder, "checkout", "--quiet", "--detach", commit, remote=repository)
    if (folder / ".gitmodules").exists():
        git("-C", folder, "submodule", "--quiet", "update", "--init", "--recursive", remote=repository)
    return commit


def commits_between(repository: str, good: str, bad: str) -> list[tuple[str, str]]:
    """Each with its subject, oldest first, along the first parents. Both ends are included."""
    if not Path(repository).exists():
        with tempfile.TemporaryDirectory() as folder, limits.of_one_install():
            _clone(located(repository), Path(folder), "--bare")
            return commits_between(folder, good, bad)
    log = ["-C", repository, "log", "--first-parent", "--reverse", "--format=%H %s"]
    start = git(*log, "-1", "--end-of-options", good, "--")
    later = git(*log, "--ancestry-path", "--end-of-options", f"{good}..{bad}", "--")
    if not later:
        raise InputError(f"No line of first parents leads from {good} to {bad}. Give the older commit first.")
    return [(line.partition(" ")[0], line.partition(" ")[2]) for line in [start, *later.split("\n")]]
