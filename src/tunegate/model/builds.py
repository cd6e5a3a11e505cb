"""One installed version of an engine, and the text that says how to get it."""

import re
import shlex
from dataclasses import dataclass
from typing import Literal

from msgspec import Struct

from tunegate.errors import InputError
from tunegate.model.fields import require

IMAGE = "docker://"
_RECIPE = re.compile(r"(pypi|conda|git):(?!//)(.*)", re.DOTALL | re.IGNORECASE)
_EXAMPLES = {
    "pypi": "pypi:vllm==0.32.0",
    "conda": "conda:llama.cpp=9222=cpu*",
    "git": "git:REPOSITORY@COMMIT BUILD-COMMAND",
}
# A cache keeps what a text gave once, so the text must not mean something else tomorrow.
_PINNED = {
    "pypi": re.compile(r"\w[\w.,\[\]-]*===?\w[\w.!+-]*|https://\S+\.whl"),
    "conda": re.compile(r"\w[\w.-]*==?\w[\w.!+]*(=[\w.*+]+)?"),
    "git": re.compile(r"[^-].*@\w[\w./+-]*"),
}


class Build(Struct, kw_only=True, frozen=True, omit_defaults=True):
    source: str  # an arm's `install` that gives it again
    version: str = ""
    commit: str = ""
    digest: str = ""  # of the scripts that build or run it, and of the program and its libraries if it is a path
    packages: dict[str, str] = {}  # versions, by name
    code: str = ""  # a digest of its Python packages' files, which can change while their versions do not
    is_a_wrapper: bool = False  # its program only starts other code, of which nothing is known

    @property
    def is_identified(self) -> bool:
        """Whether another build in its place would look different. A prefix or an image's tag may lead anywhere."""
        if self.source.startswith(IMAGE):
            return bool(self.code) or "@sha256:" in self.source
        return bool(self.source) and not self.is_a_wrapper

    @property
    def label(self) -> str:
        commit = "" if self.commit[:7] in self.version else self.commit[:10]
        return " ".join(filter(None, (self.version, commit))) or self.source


@dataclass(frozen=True)
class Recipe:
    """A build that tunegate installs by itself."""

    kind: Literal["pypi", "conda", "git"]
    words: tuple[str, ...]  # packages; or REPOSITORY@COMMIT, and then the command that builds it

    def __str__(self) -> str:
        words = shlex.join(self.words) if self.kind == "git" else " ".join(self.words)
        return f"{self.kind}:{words}"


def recipe_in(text: str | None) -> Recipe | None:
    """None for a path, an image or a name."""
    if not (match := _RECIPE.fullmatch(text or "")):
        return None
    kind = match[1].lower()
    try:
        words = shlex.split(match[2] if kind == "git" else re.sub(r" *(=+) *", r"\1", match[2]))
    except ValueError as error:
        raise InputError(f"Cannot split the build {text} into words: {error}.") from error
    require(
        words and _PINNED[kind].fullmatch(words[0]) and (kind != "git" or len(words) > 1),
        f"The build {text} must name one exact version, as in {_EXAMPLES[kind]}.",
    )
    return Recipe(kind, tuple(words))  # type: ignore[arg-type]


def as_install(text: str) -> str:
    """A build as it is typed on a command line. The slash keeps a path from being taken for a variable's name."""
    return text if recipe_in(text) else f"{text}/"
