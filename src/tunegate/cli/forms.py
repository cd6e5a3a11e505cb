"""The forms that options take, the same in every command."""

import inspect
from collections.abc import Callable, Collection
from functools import partial, wraps
from typing import Annotated, Any

import typer

from tunegate.errors import InputError
from tunegate.model.quantities import fraction_in, time_in

Price = Annotated[
    float | None, typer.Option(metavar="DOLLARS", help="Of an hour of one device. It gives cost_per_million_tokens.")
]


def time_option(unit: str, help: str) -> Any:
    """90m, 2h or 45s. The command gets it in `unit`, which a bare number has too."""
    return typer.Option(parser=_parser(partial(time_in, unit)), metavar="TIME", help=help)


def fraction_option(help: str) -> Any:
    return typer.Option(parser=_parser(fraction_in), metavar="FRACTION", help=help)


def _parser(parse: Callable[[str], float]) -> Callable[[str | float], float]:
    def parsed(given: str | float) -> float:
        try:
            return parse(given) if isinstance(given, str) else given  # defaults come through here too
        except InputError as error:
            raise typer.BadParameter(f"it {error}.") from error

    return parsed


def with_options(
    command: Callable[..., None], name: str, options: Collection[inspect.Parameter], combine: Callable[..., object]
) -> Callable[..., None]:
    """Puts the options in the place of the command's parameter `name`, which gets what `combine` makes of them."""

    @wraps(command)
    def spliced(**given: Any) -> None:
        given[name] = combine(**{option.name: given.pop(option.name) for option in options})
        command(**given)

    parameters = []
    for parameter in inspect.signature(command).parameters.values():
        for each in options if parameter.name == name else [parameter]:
            parameters.append(each.replace(kind=each.KEYWORD_ONLY))
    spliced.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    spliced.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return spliced


def column_names(given: list[str] | None) -> list[str]:
    """From an option that may be repeated, and may hold commas."""
    return [name.strip() for text in given or () for name in text.split(",") if name.strip()]
