"""What the commands' output has in common."""

from typing import Annotated

import msgspec
import typer

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]


def print_json(document: object) -> None:
    """Infinities and NaN come out as null."""
    print(msgspec.json.format(msgspec.json.encode(document), indent=2).decode())
