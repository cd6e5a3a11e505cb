"""`tunegate doctor`: what would stop or skew a run on this machine."""

import sys
import tempfile
from pathlib import Path
from typing import Annotated

import msgspec
import typer
from typer import Argument, Option

from tunegate.cli.output import JsonFlag, print_json
from tunegate.errors import InputError
from tunegate.report.launches import counted
from tunegate.report.terminal import printable
from tunegate.system import children, site


def command(
    marker: Annotated[str, Option("-m", "--marker", help="The hardware, as for pytest: h100, or cpu.")],
    tests: Annotated[list[Path] | None, Argument(help="Default: the whole suite.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """List everything that would stop or skew `pytest -m MARKER`, each with its remedy. Exits 1 if there is any."""
    site.check()
    cases, problems, lacks = _diagnose(marker, tests or [])
    if as_json:
        print_json({"ok": not problems, "cases": cases, "problems": problems, "profilers": lacks})
    else:
        for number, problem in enumerate(problems, 1):
            print(printable(f"{number}. {problem}"))
        for lack in lacks:
            print(printable(f"Only for `tunegate explain --profile`, on {lack}"))
        count = counted(len(problems), "problem", "problems") if problems else "No problem"
        print(printable(f"{count} for {', '.join(cases)}."))
        if not problems:
            print(printable(f"To try each arm once: pytest -m {marker} --tunegate-smoke"))
    raise typer.Exit(1 if problems else 0)


def _diagnose(marker: str, tests: list[Path]) -> tuple[list[str], list[str], list[str]]:
    """Only pytest knows which cases a marker selects."""
    root = site.suite_root()
    with tempfile.TemporaryDirectory(prefix="tunegate-doctor-") as folder:
        file = Path(folder, "diagnosis.json")
        pytest = [sys.executable, "-m", "pytest", "-q", "-m", marker, f"--tunegate-doctor={file}"]
        paths = [path.absolute() for path in tests]
        done = children.output([*pytest, *paths], cwd=root, timeout=None)
        if not file.exists():
            raise InputError(f"pytest could not collect the suite:\n{(done.stdout + done.stderr).strip()[-3000:]}")
        diagnosis = msgspec.json.decode(file.read_bytes())
    if not diagnosis["cases"]:
        raise InputError(f"No case in {root} is selected by -m {marker}, so nothing was checked.")
    return diagnosis["cases"], diagnosis["problems"], diagnosis["profilers"]
