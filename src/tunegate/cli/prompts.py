"""The options that choose the kind of prompt, for `bench`, `ab` and `sweep`."""

from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Option

from tunegate.errors import InputError
from tunegate.model.cases import Workload


class _Kind(StrEnum):
    RANDOM = "random"
    NATURAL = "natural"


PromptKind = Annotated[_Kind | None, Option(help="Default: random token ids. Speculative decoding needs natural text.")]
TextFile = Annotated[Path | None, Option(help="Cut natural prompts from this text, in place of the built-in one.")]


def with_prompts(workload: Workload, kind: PromptKind, text_file: TextFile) -> Workload:
    if kind is _Kind.RANDOM and text_file:
        raise InputError("--text-file gives natural prompts, so it does not go with --prompt-kind random.")
    if kind is _Kind.NATURAL or text_file:
        return replace(workload, prompt_kind="natural", text_file=str(text_file) if text_file else None)
    return workload
