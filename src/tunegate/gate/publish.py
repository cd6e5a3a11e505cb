"""Turns a tier's uploaded run folders, which are untrusted, into its status and its part of the comment."""

from pathlib import Path, PurePosixPath

from tunegate.errors import InputError, TunegateError
from tunegate.gate.config import Config
from tunegate.gate.github import GitHub, GitHubError
from tunegate.gate.pull import Pull
from tunegate.report import document, markdown
from tunegate.store.runs import Run

# GitHub takes 65,536 characters in a comment.
_COMMENT_BYTES = 60_000
MAX_LISTED_FILES = 3000
MAX_RESULT_BYTES = 512 * 2**20


def publish(github: GitHub, config: Config, number: int, sha: str, tier: str, results: Path, job: str) -> str:
    """`job` is the result of the measuring jobs, as the workflow saw it. Returns what was done."""
    pull = Pull(github, number)
    if pull.sha != sha or pull.obstacle(config.tiers[tier]) or pull.status(tier).get("target_url") != github.run_url:
        return "Nothing was published: the approval is void, or a later run has taken over."
    room = _COMMENT_BYTES // len(config.tiers)
    changes = _harness_changes(github, config, number)
    if len(changes.encode()) >= room // 3:
        changes = "This pull request changes much of the harness."
    try:
        results_report = read_results(results, list(config.tiers[tier].runners), sha)
        objection = results_report.ruling.objection
        if results_report.ruling.passes_gate and job != "success":
            objection = f"The measuring job ended as: {job}"
        report = markdown.render(results_report, title=f"tunegate {tier}", limit=room - len(changes.encode()) - 1000)
        description = objection or f"{results_report.verdict}: {results_report.ruling.tally}"
        passed = results_report.ruling.passes_gate and not objection
        if objection:
            report = f"## tunegate {tier}: not accepted\n\n{markdown.text(objection)}. What it uploaded:\n\n#{report}"
    except (TunegateError, ArithmeticError, LookupError, ValueError) as error:
        passed, description = False, f"No usable result; the measuring job ended as: {job}"
        report = f"## tunegate {tier}: no result\n\n{description}.\n\n{markdown.block([str(error)[:500]])}\n"
    # The status first: it is the gate.
    pull.set_status(tier, "success" if passed else "failure", description)
    footer = f"Commit {sha}. [Logs, run folders and the HTML report]({github.run_url})."
    pull.write_comment({tier: f"{report}\n{changes}\n\n{footer}"}, create=True)
    return description


def read_results(results: Path, markers: list[str], sha: str) -> document.Document:
    paths = list(results.rglob("*"))
    json_bytes = sum(path.lstat().st_size for path in paths if path.suffix == ".json")
    if any(map(Path.is_symlink, paths)) or json_bytes > MAX_RESULT_BYTES:
        raise InputError(f"The results hold a link, or over {MAX_RESULT_BYTES >> 20} MiB of JSON.")
    runs = [Run.open(results / marker) for marker in markers]
    for marker, run in zip(markers, runs, strict=True):
        if not any(folder.record().hardware.name == marker and folder.launches() for folder in run.cases()):
            reasons = [outcome.message for outcome in run.record().outcomes if outcome.message]
            raise InputError(" ".join([f"Nothing was launched on {marker}.", *reasons[:1]]))
    return document.read(runs, sha)


def _harness_changes(github: GitHub, config: Config, number: int) -> str:
    def in_harness(name: str) -> bool:
        return name not in config.under_test and any(PurePosixPath(name).is_relative_to(p) for p in config.harness)

    try:
        files = list(github.listed(f"/pulls/{number}/files"))
    except GitHubError:
        return "**GitHub did not list the changed files.** See for yourself whether the harness is among them."
    lines = []
    for file in files:
        if in_harness(file["filename"]) or in_harness(file.get("previous_filename", file["filename"])):
            lines.append(f"{file['status']}: {file['filename'][:150]} (+{file['additions']} -{file['deletions']})")
    if len(files) >= MAX_LISTED_FILES:
        lines.insert(0, f"GitHub lists only {MAX_LISTED_FILES} files, so there may be more.")
    heading = "**This pull request changes the harness or its baselines.** The run used those of the base branch."
    return f"{heading}\n\n{markdown.block(lines)}" if lines else ""
