import io
from importlib import import_module
from pathlib import Path

import pytest
import typer

from tests.support import fakes
from tests.support.scripted import load
from tests.support.stored import run_folder
from tunegate.cli import COMMANDS
from tunegate.model.quantities import fraction_in, time_in
from tunegate.model.specs import RunSpec
from tunegate.report import document, markdown
from tunegate.report.changes import in_words
from tunegate.report.claims import closing_table
from tunegate.report.lead import lead
from tunegate.report.progress import Progress
from tunegate.report.terminal import table
from tunegate.store.runs import Run


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (("output_throughput", 0.88, 0.85, 0.91), "12% slower, between 9.0% and 15%"),
        (("median_ttft_ms", 1.12, 1.09, 1.15), "12% higher, between 9.0% and 15%"),
        (("median_ttft_ms", 0.99, 0.97, 1.02), "1.0% lower, between 3.0% lower and 2.0% higher"),
        (("peak_host_memory_mib", 1.5), "50% higher"),
        (("median_ttft_ms", 12, 11, 13), "12 times as high, between 11 times and 13 times"),
        (("output_throughput", 1.2, 1e-9, 1e9), "20% faster, with too few launches for an interval"),
    ],
)
def test_a_change_in_words(given, words):
    assert in_words(*given) == words


def test_a_failure_starts_with_its_claim_and_the_next_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = run_folder(tmp_path, tuned=50)
    verdict, claim, change, *_, command = lead([run]).lines()
    assert (verdict[:13], command) == ("Verdict: fail", f"Next: tunegate explain {run.path.name}")
    assert ("tuned[load] output_throughput" in claim, "% slower, between" in change) == (True, True)
    comment = markdown.render(document.read([run], commit="abc"))
    assert comment.index(claim) < comment.index("Next: pytest") < comment.index("Claims:")


def test_a_pass_needs_no_advice_and_an_unfinished_run_is_resumed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = run_folder(tmp_path)
    assert lead([run]).advice() == ["fake: Loads: load (2 requests, 8 tokens in and 4 out)."]
    run.update(finished=False, spec=RunSpec(words=["-m", "cpu"], budget=300))
    assert lead([run]).next_command == f"pytest -m cpu --tunegate-resume={run.path.name}"


def test_a_comparison_that_was_cut_short_is_given_more_blocks(scripted):
    speeds = {("tuned", 1): 80, ("tuned", 2): 120}
    printed = scripted(lambda *launch: load(speeds.get(launch, 100)), "ab", "--tuned=-np 2", "--launches=2")
    assert f"Next: tunegate ab --resume={Run.all_in(Path('runs'))[0].path} --launches=16\n" in printed.out


@pytest.mark.parametrize("columns", [40, 80, 250])
def test_tables_fit_the_terminal_and_lose_nothing(tmp_path, monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", str(columns))
    claims = [claim for claim in run_folder(tmp_path, tuned=50).record().claims if claim.metric]
    plain, judged = table(("name", "value"), [("[bold]a", "z" * 100)]), closing_table(claims)
    assert max(map(len, f"{plain}\n{judged}".splitlines())) <= columns
    assert (plain.count("z"), "[bold]a" in plain, "slower" in judged) == (100, True, True)


def test_progress_is_redrawn_only_on_a_terminal():
    for in_place in (True, False):
        progress = Progress(stream := io.StringIO(), in_place=in_place)
        progress("block 1", "about 9 s left")
        progress.close()
        assert ("block 1, about 9 s left" in stream.getvalue(), "\x1b[" in stream.getvalue()) == (True, in_place)


def test_times_and_fractions_take_their_usual_forms(cli):
    assert [time_in("m", text) for text in ("90", "90m", "1.5H", "5400 s")] == [90] * 4
    assert [fraction_in(text) for text in ("0.05", "5%", ".05", "5e-2")] == [0.05] * 4
    assert "such as 90m" in cli("ab", "--budget=soon").err
    assert "such as 0.05 or 5%" in cli("ab", "--tolerance=low").err


def commands():
    app = typer.Typer()
    for name in COMMANDS:
        command = import_module(f"tunegate.cli.{name}").command
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    for name, command in typer.main.get_command(app).commands.items():
        yield from (
            (f"{name} {part}".strip(), each) for part, each in getattr(command, "commands", {"": command}).items()
        )


def test_every_option_has_help_and_every_command_is_in_the_reference():
    assert [(name, option.name) for name, command in commands() for option in command.params if not option.help] == []
    reference = (fakes.ROOT / "docs/reference.md").read_text()
    assert [name for name in COMMANDS if f"`{name}" not in reference] == []
