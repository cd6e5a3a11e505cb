"""The `tunegate` command."""

import sys
from importlib import import_module

import typer

from tunegate import __version__
from tunegate.cli.ending import run_to_status

# Each is a module here whose `command` is a function or a Typer.
COMMANDS = (
    *("ab", "baseline", "bench", "bisect", "choose", "compare", "conformance", "doctor"),
    *("explain", "gate", "history", "init", "inspect", "report", "sweep"),
)


def _version(asked: bool) -> None:
    if asked:
        print(f"tunegate {__version__}")
        raise typer.Exit


def _root(
    version: bool = typer.Option(False, "--version", callback=_version, help="Print the version."),
) -> None:
    """Prove that an inference engine's tuned defaults still pay off.

    Exit status: 0 pass, 1 fail, 2 bad usage or input, 3 invalid or inconclusive.
    """


def main(args: list[str] | None = None) -> None:
    args = sys.argv[1:] if args is None else args
    sys.exit(run_to_status(lambda: _run(args), args))


def _run(args: list[str]) -> None:
    app = typer.Typer(
        callback=_root,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    # Only the command that was asked for is imported, so that `bench` starts at once.
    for name in args[:1] if args and args[0] in COMMANDS else COMMANDS:
        command = import_module(f"tunegate.cli.{name}").command
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    app(args, prog_name="tunegate", obj=args)  # a run stores its options as they were typed
